"""Figures of a slide or of its regions, as the rows of a table."""
