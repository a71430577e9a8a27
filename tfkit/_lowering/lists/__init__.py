"""Carries each tensor list as one dense tensor. Nothing here needs TensorFlow."""
