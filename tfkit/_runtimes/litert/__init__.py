"""LiteRT's interpreter and its converter."""
