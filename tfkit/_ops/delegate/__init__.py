"""Supplying kernels to a stock LiteRT interpreter."""
