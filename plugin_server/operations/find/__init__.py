"""Finding the regions that a description or an example stands for."""
