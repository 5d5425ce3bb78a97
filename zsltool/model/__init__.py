"""The trained model: an encoder (or none), a head, its classes, and the decision."""
