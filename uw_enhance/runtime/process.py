"""Process-wide settings for this project's executables. The library never applies them."""

import ctypes
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    """Configure BLAS and the allocator. Call it before importing NumPy or starting a thread."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads busy-wait
    # By default glibc unmaps each freed frame buffer. The page faults for the next frame then cost
    # several times as much as enhancing it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # its maximum, which exceeds a 4K frame
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
