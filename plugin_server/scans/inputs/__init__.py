"""Reading what a scan is given: folders, lists, queries and each slide's own files."""
