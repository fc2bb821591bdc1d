"""The `pknet` grounder. Only the workers run the network."""
