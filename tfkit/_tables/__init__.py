"""Files of inputs and results: spreadsheets, JSON and NumPy."""
