"""Networks as modules with plain tensor inputs and outputs, for ONNX and CUDA graphs."""

from torch import Tensor, nn

from uw_enhance.models.base import Network


def to_hwc_tensor(batch: Tensor) -> Tensor:
    """Convert a 1×C×H×W `batch` to contiguous H×W×C float32."""
    return batch[0].permute(1, 2, 0).float().contiguous()


class ThumbnailWrapper(nn.Module):
    """Maps an S×S×3 thumbnail to the outputs that `network.settings.output_names` lists."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network.predict_guided(thumbnail[None].permute(0, 3, 1, 2))
        return tuple(to_hwc_tensor(output) if output.ndim == 4 else output[0] for output in outputs)


class FullFrameWrapper(nn.Module):
    """Maps a 1×3×H×W frame to the enhanced frame, the transmission and the background light."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        enhanced, transmission, background_light = self.network(image)[:3]
        return enhanced.clamp(0, 1), transmission, background_light
