"""Training of the tissue network and of the shipped models: `python -m pathrag.tissue.training`."""
