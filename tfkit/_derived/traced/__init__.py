"""A NumPy kernel as TensorFlow's ops, by running it on stand-ins for arrays."""
