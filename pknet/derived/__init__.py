"""Grounding samples derived from labelled nuclei, on which the shipped weights are trained."""
