"""Teaching a tissue model from examples, and writing the embeddings of tiles."""
