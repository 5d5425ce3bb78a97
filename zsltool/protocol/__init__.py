"""Features and a method → a calibrated model. No test image influences it, and nothing here writes a file."""
