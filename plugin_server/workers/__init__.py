"""Processes that hold the models, one a device."""
