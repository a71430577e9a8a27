"""Writing SavedModels and .tflite files."""
