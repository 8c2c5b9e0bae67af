"""Offline enhancement of bags, videos and image directories."""
