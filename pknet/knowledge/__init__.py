"""The knowledge step: words to visible features."""
