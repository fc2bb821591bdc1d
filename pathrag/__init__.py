"""Image and question to answer: nuclei, patch retrieval and reasoning."""
