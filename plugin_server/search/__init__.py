"""Finding regions for an expression, and the `cells` grounder."""
