"""What the pack attaches to a forward pass, for that pass alone."""
