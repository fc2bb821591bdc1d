"""Queries over many slides, kept in a run folder."""
