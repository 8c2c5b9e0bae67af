"""The interface of a backend."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from uw_enhance.correction.parameters import Correction
from uw_enhance.frame import FloatArray, Frame, PixelFormat

MAP_SIZE = 64  # the side of the published transmission and background-light maps

# Returns the corrected pixels of a staged frame, as the frame's array or tensor type.
CorrectionFunction = Callable[[Correction, PixelFormat], Any]


class Backend(Protocol):
    """Runs one network and the correction kernel on one device. Threads may share a backend."""

    device: str

    def compute_thumbnail(self, frame: Frame) -> FloatArray:
        """Return the network's input for `frame`: S×S×3 RGB in [0, 1], on the host."""

    def predict(self, thumbnail: FloatArray) -> Mapping[str, FloatArray]:
        """Run the network on `thumbnail`, and return the outputs that its settings name.

        `transmission`, `background_light` and `enhanced` are h×w×3 in [0, 1]. `matrix` and `grid`
        are the fields of `Correction`.
        """

    def stage_frame(self, frame: Frame) -> CorrectionFunction:
        """Start copying `frame` to the device, so that the copy overlaps `predict`."""

    def predict_native(
        self, frame: Frame, strength: float, pixel_format: PixelFormat
    ) -> tuple[Any, FloatArray, FloatArray]:
        """Run the network on the full `frame`.

        Returns:
            The output image, blended with the input by `strength` and in `pixel_format`; then the
            transmission and the background light, each `MAP_SIZE`×`MAP_SIZE`×3.

        Raises:
            InputError: The backend does not support native resolution, or lacks the memory.
        """
