"""The tensor-list ops, which a TensorArray and Keras's recurrent layers become."""
