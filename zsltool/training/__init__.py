"""The one training loop: its step, its schedule and its checkpoints."""
