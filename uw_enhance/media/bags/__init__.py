"""Bag I/O without ROS. Messages stay serialized, so that a copy is lossless."""
