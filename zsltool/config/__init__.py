"""Typed settings, feature recipes and the published presets."""
