"""Run folders, and the exports and reports that are made from them."""
