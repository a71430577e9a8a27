"""A NumPy kernel as a native one, through Pythran."""
