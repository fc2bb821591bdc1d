"""Training data from slides, and the training and scoring of models."""
