"""The settings and capabilities of each architecture. Recipes and weights files store the fields.

`size` is the side of the network's input thumbnail, in pixels. With `stretch`, a network predicts a
residual over a per-channel contrast stretch, which saturates `stretch_tail` of the pixels at each
end. With `context`, an encoder of the whole frame predicts a color matrix in place of that
stretch, as the mean of `ensemble_size` predictors, and adds a summary to the network's input.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal


class Capabilities:
    """The capabilities of an architecture. The defaults are those of an image-to-image network.

    Attributes:
        output_names: The outputs for a thumbnail, in order. `Backend.predict` describes them.
        supports_native: Whether the network can run on the full frame.
        is_real_time: Whether the network is fast enough to run on the frame's thread.
    """

    output_names: ClassVar[tuple[str, ...]] = ("transmission", "background_light", "enhanced")
    supports_native: ClassVar[bool] = True
    is_real_time: ClassVar[bool] = False


@dataclass(frozen=True)
class LiteSettings(Capabilities):
    output_names = ("transmission", "background_light", "matrix", "grid")
    supports_native = False
    is_real_time = True

    architecture: Literal["lite"] = "lite"
    size: int = 64
    width: int = 32
    robust: bool = False  # selects robust statistics and local contrast, and the fields below
    center_weight: float = 1  # how much less the frame's margins count in the stretch
    local_contrast_std: float = 0.08  # the local standard deviation that local contrast aims for
    highlight_level: float = 1  # a region whose output would exceed this level is darkened


@dataclass(frozen=True)
class MetaUESettings(Capabilities):
    architecture: Literal["metaue"] = "metaue"
    size: int = 256
    widths: tuple[int, int, int, int, int] = (32, 64, 128, 256, 512)
    depths: tuple[int, int, int, int] = (3, 4, 6, 3)
    stretch: bool = False
    stretch_tail: float = 0
    context: bool = False
    ensemble_size: int = 1
    maps: bool = True  # False keeps the clean-image U-Net alone, as in Table VI


@dataclass(frozen=True)
class MturSettings(Capabilities):
    architecture: Literal["mtur"] = "mtur"
    size: int = 128
    width: int = 64
    stretch: bool = False
    stretch_tail: float = 0
    context: bool = False
    ensemble_size: int = 1
    published_layers: bool = False  # selects four details of the authors' code: see methods.md
    map_channels: Literal[1, 3] = 1  # 3 predicts one transmission per color channel
    # The remaining fields select the rows of Table 4.
    maps: bool = True
    laterals: bool = True
    concatenate: bool = True
    deep_tail: bool = True
    blocks: Literal["chain", "add", "concatenate"] = "chain"


Settings = LiteSettings | MetaUESettings | MturSettings
SETTINGS: dict[str, type[Settings]] = {
    "lite": LiteSettings,
    "metaue": MetaUESettings,
    "mtur": MturSettings,
}
