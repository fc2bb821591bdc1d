"""The recipe of the tissue network and of the shipped tissue models."""
