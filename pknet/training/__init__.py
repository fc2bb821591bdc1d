"""Training of the paper's network, at either size."""
