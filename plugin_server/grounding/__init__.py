"""PKNet on whole slides, and training data from slides. Only the workers import torch."""
