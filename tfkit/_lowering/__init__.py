"""Rewrites a .tflite file so that it holds builtins alone, and proves the result."""
