"""An adapter for each runtime."""
