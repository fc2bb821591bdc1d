"""Slides and serving."""
