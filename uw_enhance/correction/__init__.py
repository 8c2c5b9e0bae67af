"""The correction: a global color matrix, then a coarse grid of gain and offset."""
