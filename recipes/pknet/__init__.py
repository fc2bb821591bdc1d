"""How the shipped PKNet weights are trained and scored, on samples derived from labels."""
