"""Generalized zero-shot learning from attributes."""
