"""The networks, one per module, and their weights files."""
