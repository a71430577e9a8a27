"""String ops: those of Keras's text layers, and the common ones of `tf.strings`."""
