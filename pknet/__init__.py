"""Image and expression to box."""
