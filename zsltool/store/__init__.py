"""The feature cache and the run folder: the only code that knows their formats."""
