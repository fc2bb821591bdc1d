"""The one evaluator: from a query to zones, objects and figures."""
