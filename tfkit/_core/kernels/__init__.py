"""The hosts as Python sees them, and the bridge to Python kernels."""
