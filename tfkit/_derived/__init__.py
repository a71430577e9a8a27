"""Bodies that are derived from an op's NumPy kernel."""
