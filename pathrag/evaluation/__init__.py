"""Scoring answers on PathVQA and ARCH-Open, as the Path-RAG paper does."""
