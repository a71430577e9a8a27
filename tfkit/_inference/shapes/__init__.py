"""The pass that gives each tensor its dtype and shape."""
