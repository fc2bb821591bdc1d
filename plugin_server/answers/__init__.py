"""Questions about a slide, answered by Path-RAG. `messages` imports nothing heavy."""
