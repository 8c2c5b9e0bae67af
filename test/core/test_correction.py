import ctypes
import math
import mmap
import os
import pickle
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uw_enhance.correction import apply_torch
from uw_enhance.correction.apply_numba import apply_correction, compile_kernel, compute_spans
from uw_enhance.correction.fit import fit_correction
from uw_enhance.correction.kernel import MAX_OVERRUN
from uw_enhance.correction.local_contrast_torch import protect_highlights
from uw_enhance.correction.parameters import IDENTITY_GRID, IDENTITY_MATRIX, LUMA, Correction
from uw_enhance.frame import Frame, PixelFormat
from uw_enhance.models.metadata import read_metadata
from uw_enhance.quality.metrics import compute_psnr
from uw_enhance.runtime.torch_backend import TorchBackend

pixel_formats = st.builds(PixelFormat, st.booleans(), st.sampled_from([8, 12, 16]))


def sample_correction(rng, cell_count):
    matrix = IDENTITY_MATRIX + rng.normal(0, 0.3, (3, 4))
    grid = IDENTITY_GRID + rng.normal(0, 0.15, (cell_count, cell_count, 6))
    return Correction(matrix.astype("f"), grid.astype("f"))


def apply_reference(rgb, correction):
    image = torch.tensor(rgb, dtype=torch.float32).permute(2, 0, 1)[None]
    matrix, grid = torch.tensor(correction.matrix), torch.tensor(correction.grid).permute(2, 0, 1)
    corrected = apply_torch.apply_grid(apply_torch.apply_matrix(image, matrix[None]), grid[None])
    return corrected[0].permute(1, 2, 0).numpy()


@pytest.fixture(scope="module")
def torch_backend():
    return TorchBackend(read_metadata("lite"), "cpu")


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(1, 16),
    pixel_formats,
    pixel_formats,
    st.booleans(),
)
def test_kernels_match_reference_implementation(
    torch_backend, height, width, cell_count, source, target, mono
):
    rng = np.random.default_rng([height, width, cell_count])
    correction = sample_correction(rng, cell_count)
    rgb = rng.integers(0, source.max_value + 1, (height, width, 1 if mono else 3)).astype(
        source.dtype
    )
    expected = apply_reference(
        np.broadcast_to(rgb / source.max_value, (height, width, 3)), correction
    )
    expected = expected @ LUMA if mono else expected[..., :: -1 if target.bgr else 1]
    frame = Frame(rgb[..., 0] if mono else rgb[..., :: -1 if source.bgr else 1], source)
    for apply in (partial(apply_correction, frame), torch_backend.stage_frame(frame)):
        pixels = apply(correction, target)
        assert pixels.dtype == target.dtype
        assert np.abs(pixels - expected.clip(0, 1) * target.max_value).max() <= 1


def test_kernel_without_avx2_gives_the_same_result(tmp_path):
    """ARM processors run this variant. Without FMA instructions, the rounding can differ."""
    rng, calls = np.random.default_rng(0), []
    for shape, (source, target) in product([(9, 45), (9, 45, 3)], [(8, 8), (16, 8), (16, 12)]):
        source, target = PixelFormat(bits=source), PixelFormat(bits=target)
        frame = Frame(rng.integers(source.max_value + 1, size=shape, dtype=source.dtype), source)
        calls.append((frame, sample_correction(rng, 4).scale(4), target))
    script = (
        "import pickle, sys; from uw_enhance.correction.apply_numba import apply_correction as f;"
        "pickle.dump([f(*call) for call in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "XDG_CACHE_HOME": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(calls), env=environment
    )
    for call, pixels in zip(calls, pickle.loads(output), strict=True):
        assert np.abs(pixels.astype(int) - apply_correction(*call)).max() <= 1
        assert (pixels.min(), pixels.max()) == (0, call[2].max_value)


def test_output_is_independent_of_thread_count():
    rng = np.random.default_rng(0)
    frame, correction = (
        Frame(rng.integers(0, 256, (1001, 777, 3), "u1")),
        sample_correction(rng, 12),
    )
    single_threaded, multithreaded = (
        apply_correction(frame, correction, PixelFormat(), threads) for threads in (1, 3)
    )
    assert np.array_equal(single_threaded, multithreaded)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_kernel_accesses_no_memory_outside_its_rows(bits, channels):
    """The source ends at an unreadable page, and the target's other rows must stay unchanged."""
    pixel_format, memory = PixelFormat(bits=bits), mmap.mmap(-1, 2 * mmap.PAGESIZE)
    page = np.frombuffer(memory, pixel_format.dtype).reshape(2, -1)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page[1].ctypes.data), mmap.PAGESIZE, 0) == 0
    page[0] = np.arange(page.shape[1]) % 200
    for width in range(1, 42):
        row_size = width * math.prod(channels)
        source = page[0, -12 * row_size :].reshape(12, row_size)
        frame = Frame(source.reshape(12, width, *channels), pixel_format)
        identity = Correction(IDENTITY_MATRIX, np.tile(IDENTITY_GRID, (4, 4, 1)))
        assert np.array_equal(apply_correction(frame, identity, pixel_format), frame.pixels)
        mixing, grid = identity.fold_formats(frame, pixel_format)
        bounds, interpolation = compute_spans(width, 4)
        target, grid = np.full_like(source, 255), (interpolation @ grid).reshape(4, -1)
        rows = np.empty((2, row_size + MAX_OVERRUN), source.dtype)
        compile_kernel()(source, target, mixing, grid, bounds, 255, grid[0].copy(), *rows, 2, 7)
        assert np.array_equal(target[2:7], source[2:7])
        assert (target[:2] == 255).all()
        assert (target[7:] == 255).all()


def test_views_give_the_same_result_as_copies(lite, scene):
    rgba, planar = np.dstack([scene, scene[..., 0]]), scene.transpose(2, 0, 1).copy()
    views = [scene[:, ::-1], scene[::-1], scene[5:, 7:], scene[..., 1], np.rot90(scene)]
    for view in [*views, rgba[..., :3], planar.transpose(1, 2, 0), scene[:1, ::-1], scene[:, :1]]:
        assert np.array_equal(lite(view).image, lite(view.copy()).image)


def test_fixed_matrix_may_have_double_precision(lite, scene):
    matrix = lite.estimate_matrix([scene])
    single, double = (lite.stream(fixed_matrix=matrix.astype(dtype)) for dtype in "fd")
    assert np.abs(single(scene, 0).image.astype(int) - double(scene, 0).image).max() <= 1


def test_array_and_tensor_thumbnails_agree(scene):
    batch = torch.tensor(scene).permute(2, 0, 1)[None] / 255
    expected = apply_torch.compute_thumbnail(batch, 96)[0].permute(1, 2, 0).numpy()
    assert np.abs(Frame(scene).compute_thumbnail(96) - expected).max() < 1 / 255


def test_a_fit_recovers_a_matrix_and_a_smooth_gain(scene):
    source = Frame(scene).compute_thumbnail(64)
    mixed = source @ np.array([[1.8, 0.1, 0], [0, 1.2, -0.1], [0.1, 0, 1]], "f").T - 0.05
    target = (mixed * np.linspace(0.8, 1.1, 64, dtype="f")[:, None]).clip(0, 1)
    fitted = apply_reference(source, fit_correction(source, target)).clip(0, 1)
    assert compute_psnr(255 * fitted, 255 * target) > 40


def test_a_fit_does_not_amplify_a_flat_frame():
    source = np.random.default_rng(0).normal(0.3, 0.001, (64, 64, 3)).astype("f")
    correction = fit_correction(source, 0.3 + 30 * (source - 0.3))
    assert np.abs(correction.matrix[:, :3]).max() < 2


def test_highlight_protection_darkens_only_the_channel_and_region_that_saturate():
    image = torch.full((1, 3, 128, 128), 0.5)
    image[:, 2, :48, :48] = 1.2
    output = protect_highlights(image)
    assert output[:, 2, :40, :40].max() == pytest.approx(0.96, abs=0.01)
    assert output.max() <= 1
    assert torch.equal(output[:, :2], image[:, :2])
    assert torch.equal(output[..., 80:, :], image[..., 80:, :])
