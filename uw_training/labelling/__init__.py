"""Model labels for unpaired images, from a teacher on frozen DINOv2 features or a classical one."""
