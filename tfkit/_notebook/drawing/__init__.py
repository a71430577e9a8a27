"""Static pictures, as SVG."""
