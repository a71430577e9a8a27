"""Dtypes, tensor specs, casting and closeness."""
