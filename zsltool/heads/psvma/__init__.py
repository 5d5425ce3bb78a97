"""PSVMA+, the progressive semantic-visual mutual adaption network of Liu et al."""
