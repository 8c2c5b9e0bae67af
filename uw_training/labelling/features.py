"""Frozen DINOv2 features. Only labelling uses them; no bundled model contains them."""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import Dinov2Model
from transformers.utils import logging

from uw_enhance.correction.apply_torch import compute_thumbnail
from uw_enhance.errors import InputError
from uw_enhance.physics import compute_contrast_stretch

THUMBNAIL_SIZE = 64
STRETCH_TAIL = 0.002
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Features(NamedTuple):
    """The teacher's input for N images."""

    thumbnail: Tensor  # N×3×64×64 in [0, 1]
    class_token: Tensor  # N×C, float16
    patch_tokens: Tensor  # N×C×16×16, float16


class FeatureExtractor:
    """Runs the DINOv2 model `source`, a Hugging Face name or a local directory, on `device`."""

    def __init__(self, source: str, device: str) -> None:
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            self._model = Dinov2Model.from_pretrained(source).to(device).eval()
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load {source}: pass a local copy as --encoder") from error
        self._device = device

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Features:
        """Return the features of N×3×`INPUT_SIZE`×`INPUT_SIZE` `images` in [0, 1], on the device.

        The encoder's input is contrast-stretched, which is closer to its training data.
        """
        images = images.to(self._device)
        thumbnail = compute_thumbnail(images, THUMBNAIL_SIZE)
        gain, offset = compute_contrast_stretch(thumbnail, STRETCH_TAIL)
        mean, std = (
            images.new_tensor(row)[:, None, None] for row in (_IMAGENET_MEAN, _IMAGENET_STD)
        )
        tokens = self._model(
            ((images * gain + offset).clamp(0, 1) - mean) / std
        ).last_hidden_state.half()
        return Features(thumbnail, tokens[:, 0], tokens[:, 1:].mT.unflatten(2, (16, 16)))
