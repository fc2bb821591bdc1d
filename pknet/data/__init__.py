"""Annotated samples: RefPath files and absent cases."""
