"""Training data: dataset readers, synthesis, augmentation and batch sampling."""
