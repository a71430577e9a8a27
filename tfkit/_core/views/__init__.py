"""Zero-copy views of tensors."""
