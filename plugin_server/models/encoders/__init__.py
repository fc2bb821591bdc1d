"""Image encoders in the formats of transformers and timm, which run in the workers."""
