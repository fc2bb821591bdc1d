"""Tissue models that are fitted to a user's examples, and likeness to an example."""
