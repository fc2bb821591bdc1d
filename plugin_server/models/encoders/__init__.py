"""Image encoders in the transformers format, which run in the workers."""
