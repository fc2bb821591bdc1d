"""Slides whose pixels a client sends, because the server cannot open them in the same frame."""
