"""Fixes the size of every tensor, given the sizes of the inputs."""
