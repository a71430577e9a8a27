"""Writing a .tflite file: converting in a worker, and holding the result against its source."""
