"""`tfkit.compare`."""
