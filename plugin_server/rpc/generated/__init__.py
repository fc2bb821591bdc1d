"""Written by protos/generate.py. Do not edit."""
