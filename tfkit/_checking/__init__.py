"""Checking ops and comparing runtimes."""
