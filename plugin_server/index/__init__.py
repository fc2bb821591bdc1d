"""What depends on pixels alone, computed once a tile and kept in Zarr."""
