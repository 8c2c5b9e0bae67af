"""Image quality metrics, and the comparison report."""
