"""Requests, summaries and the table of operations, for every front end."""
