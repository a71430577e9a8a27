"""Generated inputs for an op."""
