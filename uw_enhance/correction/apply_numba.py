"""The correction as one fused CPU kernel. Equivalent to `apply_torch`."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np
from numpy.typing import NDArray

from uw_enhance import cache
from uw_enhance.correction.kernel import BLOCK_PIXELS, MAX_OVERRUN, correct_rows
from uw_enhance.correction.parameters import Correction
from uw_enhance.frame import FloatArray, Frame, ImageArray, PixelFormat
from uw_enhance.paths import get_cache_directory

# Dispatching to another thread costs about as much as correcting this many values.
_VALUES_PER_THREAD = 600_000


@functools.cache
def compile_kernel() -> Callable[..., None]:
    """Compile the kernel for each supported conversion, so that no frame waits for the compiler.

    A corrupt cache entry is rebuilt, and an unwritable cache is bypassed.
    """
    signatures = [
        f"void(Array({source}, 2, 'C', True), {target}[:, ::1], f4[:, ::1], f4[:, ::1],"
        f" intp[::1], i8, f4[::1], {source}[::1], {target}[::1], i8, i8)"
        for source, target in (("u1", "u1"), ("u2", "u1"), ("u2", "u2"))
    ]
    compile_function = functools.partial(numba.njit, signatures, nogil=True, fastmath=True)
    directory = get_cache_directory() / "kernels"
    default_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)  # type: ignore[attr-defined]
    try:
        if cache.find_unverified(directory):
            shutil.rmtree(directory)
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()  # else Numba writes next to this file
        kernel: Callable[..., None] = compile_function(cache=True)(correct_rows)
    except OSError:
        kernel = compile_function()(correct_rows)
    else:
        with contextlib.suppress(OSError):
            for path in cache.find_unverified(directory):
                cache.write_checksum(path, path.read_bytes())
    finally:
        numba.config.CACHE_DIR = default_directory  # type: ignore[attr-defined]
    return kernel


@functools.cache
def get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return threads that sleep when idle. Keyed by `process_id`, as a fork inherits no threads."""
    return ThreadPoolExecutor(thread_name_prefix="uw_enhance")


@functools.lru_cache(16)
def compute_spans(width: int, cell_count: int) -> tuple[NDArray[np.intp], FloatArray]:
    """Divide a row of `width` pixels at the centers of its cells.

    Returns:
        The bounds of the spans, and the matrix that maps a row of cells to each span's first value
        and its change per block, in alternating rows.
    """
    centers = (np.arange(cell_count) + 0.5) * width / cell_count - 0.5
    bounds = np.r_[0, np.floor(centers) + 1, width].astype(np.intp)
    cells = np.pad(np.eye(cell_count), ((1, 1), (0, 0)), "edge")
    slopes = np.diff(cells, axis=0) * cell_count / width
    firsts = cells[:-1] + slopes * (bounds[:-1] - np.r_[0, centers])[:, None]
    return bounds, np.hstack([firsts, slopes * BLOCK_PIXELS], dtype="f4").reshape(-1, cell_count)


def apply_correction(
    frame: Frame, correction: Correction, pixel_format: PixelFormat, thread_count: int = 1
) -> ImageArray:
    """Correct `frame` into a new array in `pixel_format`, on up to `thread_count` threads."""
    height = len(frame.pixels)
    dtype = np.promote_types(frame.pixels.dtype, pixel_format.dtype)
    source = np.require(frame.pixels, dtype, ["C", "A"]).reshape(height, -1)
    target = np.empty(source.shape, pixel_format.dtype)
    mixing, grid = correction.fold_formats(frame, pixel_format)
    span_bounds, interpolation = compute_spans(frame.pixels.shape[1], grid.shape[1])
    span_grid = (interpolation @ grid).reshape(len(grid), -1)
    arguments = source, target, mixing, span_grid, span_bounds, pixel_format.max_value

    def correct_band(start_row: int, end_row: int) -> None:
        rows = (np.empty(source.shape[1] + MAX_OVERRUN, item.dtype) for item in (source, target))
        compile_kernel()(*arguments, np.empty_like(span_grid[0]), *rows, start_row, end_row)

    band_count = max(1, min(thread_count, source.size // _VALUES_PER_THREAD))
    local_band, *bands = pairwise(height * index // band_count for index in range(band_count + 1))
    futures = {get_thread_pool(os.getpid()).submit(correct_band, *band): band for band in bands}
    correct_band(*local_band)
    for future, band in futures.items():
        if future.cancel():  # it has not started, because the other cores are busy
            correct_band(*band)
        else:
            future.result()
    return target.reshape(frame.pixels.shape)
