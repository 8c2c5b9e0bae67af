"""The lowercase file name suffixes of images and videos. This module imports no codec."""

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")
VIDEO_OUTPUT_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts")
VIDEO_INPUT_SUFFIXES = (
    *VIDEO_OUTPUT_SUFFIXES,
    *(".mpg", ".mpeg", ".m2t", ".vob", ".wmv", ".asf", ".flv", ".mxf", ".dv", ".3gp", ".ogv"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)
