"""How the shipped nuclei model is trained: `python -m recipes.nuclei`."""
