"""Methods that make up examples of the unseen classes, and then train an ordinary classifier."""
