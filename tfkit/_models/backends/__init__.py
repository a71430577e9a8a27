"""Running each format of model."""
