"""The image file formats. `media.image_io` is their interface."""
