"""Op specs, shape rules and the catalogue of TensorFlow's ops."""
