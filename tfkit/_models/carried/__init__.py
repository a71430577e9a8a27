"""The ops that travel inside a model."""
