"""Data sets: one record, and the readers that fill it."""
