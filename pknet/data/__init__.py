"""Annotated samples: RefPath files, absent cases, and boxes derived from labelled nuclei."""
