"""The service: thin edges that convert, call the engine and convert back."""
