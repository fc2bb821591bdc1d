"""Questions about a slide, answered from measurements and by Path-RAG."""
