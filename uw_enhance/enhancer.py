"""`Enhancer`: the entry point for the node, the command line and Python programs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from uw_enhance.correction.fixed_matrix import combine_matrices
from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, Frame
from uw_enhance.models.metadata import read_metadata
from uw_enhance.options import ModelOptions, ScheduleOptions, StreamOptions
from uw_enhance.runtime.scheduler import InferenceScheduler, compute_estimate
from uw_enhance.runtime.selection import open_backend
from uw_enhance.stream import Result, Stream

# Every third frame at 30 Hz. No common frame interval divides it, so rounding never decides.
_ESTIMATE_PERIOD_S = 0.078


class Enhancer:
    """A model, loaded on a device and warmed up. It is stateless, and threads may share it.

    Args:
        model: `lite`, `lite_open`, `metaue`, `mtur` or the path of a weights file.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. A GPU must reproduce the CPU's output on a test
            frame. If it does not, `auto` selects the CPU and `cuda` raises.
        resolution: `guided`, or `native` to run `metaue` or `mtur` on the full frame.
        threads: CPU threads per guided frame; 0 is the core count, up to four.

    Attributes:
        weights: The metadata of the weights file.
        device: The selected device: `cpu`, `cuda` or `cuda:N`.
        fallback_reason: Why `auto` rejected an NVIDIA GPU; None if it did not.
        is_native: Whether the network runs on the full frame.

    Raises:
        InputError: An argument is invalid, the device is unusable, or an extra is missing.
    """

    def __init__(
        self,
        model: str | Path = ModelOptions.model,
        device: str = ModelOptions.device,
        *,
        resolution: str = ModelOptions.resolution,
        threads: int | None = ModelOptions.threads,
    ) -> None:
        options = ModelOptions(device=device, resolution=resolution, threads=threads or 0)
        self.weights = read_metadata(model)
        self.is_native = resolution == "native" and self.weights.settings.supports_native
        self.backend, self.fallback_reason = open_backend(
            self.weights, device, self.is_native, options.threads
        )
        self.device = self.backend.device

    def __call__(
        self,
        image: Any,
        strength: float = StreamOptions.strength,
        *,
        local_contrast: float = StreamOptions.local_contrast,
    ) -> Result:
        """Enhance one image.

        Args:
            image: H×W×3 RGB or H×W mono, uint8 or uint16: an array, or a tensor if on a GPU.
            strength: The fraction of the correction to apply, from 0 (an exact copy) to 1.
            local_contrast: The scale of local contrast and shadow recovery, from 0 (none) to 2.
        """
        return self.stream(strength=strength, local_contrast=local_contrast)(image, 0.0)

    def estimate_matrix(self, images: Iterable[Any]) -> FloatArray:
        """Return one 3×4 color matrix that suits all `images`, for `stream`'s `fixed_matrix`."""
        thumbnails = [self.backend.compute_thumbnail(Frame.from_array(image)) for image in images]
        if not thumbnails:
            raise InputError("cannot estimate a matrix from no images")
        estimates = (compute_estimate(self.backend, thumbnail) for thumbnail in thumbnails)
        return combine_matrices([estimate.correction.matrix for estimate in estimates], thumbnails)

    def stream(
        self,
        *,
        estimate_every: int = ScheduleOptions.estimate_every,
        background: bool = False,
        fixed_matrix: FloatArray | None = None,
        **options: Any,
    ) -> Stream:
        """Create a `Stream` for one camera.

        Args:
            estimate_every: Run the network on one frame in this many, and on each scene change.
                0 is ten times per second for `lite`, if its correction is smoothed, and else 1.
            background: Run the network on a worker thread, so that frames do not wait for it.
            fixed_matrix: A result of `estimate_matrix`, to apply to every frame with no grid.
            options: The fields of `StreamOptions`, such as `smoothing_s` and `strength`.
        """
        interval = ScheduleOptions(estimate_every=estimate_every).estimate_every
        # A fitted grid follows the content too closely to be applied to later frames unchanged.
        period_s = _ESTIMATE_PERIOD_S if self.weights.settings.is_real_time and not interval else 0
        scheduler = InferenceScheduler(self.backend, interval, period_s, background)
        return Stream(self, StreamOptions(**options), scheduler, fixed_matrix)
