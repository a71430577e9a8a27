"""Translating a native kernel's Cython into C++ that needs no Python."""
