"""DPPN, the dual progressive prototype network of Wang et al."""
