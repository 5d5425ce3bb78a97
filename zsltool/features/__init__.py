"""A set of features, whether it comes from shards, arrays or images."""
