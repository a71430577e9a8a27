"""Looks inside a model: every node's output, its layer, and its time."""
