"""Reading a .tflite file without LiteRT."""
