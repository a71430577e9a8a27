"""Holds a rewritten model against its original."""
