"""TensorFlow's grammar for spec strings."""
