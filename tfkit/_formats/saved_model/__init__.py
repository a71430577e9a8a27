"""Reading a SavedModel without TensorFlow."""
