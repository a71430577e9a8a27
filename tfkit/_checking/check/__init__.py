"""`tfkit.check`."""
