"""Libraries of kernels that need neither Python nor tfkit."""
