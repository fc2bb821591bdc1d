"""The grounders that score patches by their likeness to examples, or to a text."""
