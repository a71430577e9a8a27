"""Processes in which a crash or a hang costs only one result."""
