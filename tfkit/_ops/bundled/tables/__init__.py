"""Lookup tables that are filled once, as those of IntegerLookup and StringLookup are."""
