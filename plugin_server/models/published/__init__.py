"""Tissue models that others publish: WSInfer's format, and ONNX files with a card."""
