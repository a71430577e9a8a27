"""All that touches TensorFlow's private names."""
