"""A module for each kind of model, as tasks for the workers. Importing this imports no torch."""
