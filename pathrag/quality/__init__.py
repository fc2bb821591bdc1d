"""Whether an image is fit to be measured: its focus, stain, glass, pen marks and scale."""
