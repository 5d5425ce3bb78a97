"""Each stage beside its baseline, on generated data."""
