"""Language models, local or behind an endpoint. Importing this imports no model library."""
