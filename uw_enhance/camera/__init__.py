"""The per-camera pipeline that the node and the bag job share."""
