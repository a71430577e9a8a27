"""Turning each kind of target into a program."""
