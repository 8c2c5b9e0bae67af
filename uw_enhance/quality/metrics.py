"""Image quality metrics. docs/methods.md specifies the variant of each.

`image` and `reference` are H×W×3 uint8 RGB. The keys of the returned scores are report keys.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.metrics import structural_similarity

from uw_enhance.correction.parameters import LUMA
from uw_enhance.frame import FloatArray, ImageArray

_BLOCK_SIZE = 8
_PLIP_GAMMA = 1026.0  # Panetta et al.'s constant for logarithmic arithmetic
_SSIM_MIN_SIDE = 11


def compute_psnr(image: ImageArray, reference: ImageArray) -> float:
    """Return the PSNR in dB, capped at 100 so that an exact match can be averaged."""
    return -10 * math.log10(max(_compute_mse(image, reference) / 255**2, 1e-10))


def _compute_mse(image: ImageArray, reference: ImageArray) -> float:
    return float(cv2.norm(image, reference, cv2.NORM_L2SQR) / image.size)


def _compute_ssim(image: ImageArray, reference: ImageArray) -> float:
    if min(image.shape[:2]) < _SSIM_MIN_SIDE:
        return math.nan
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    return float(structural_similarity(image, reference, channel_axis=2, data_range=255, **options))


def compute_reference_scores(image: ImageArray, reference: ImageArray) -> dict[str, float]:
    """Return PSNR in dB, SSIM (NaN if a side is below 11 pixels), and MSE in squared levels."""
    functions = {"psnr": compute_psnr, "ssim": _compute_ssim, "mse": _compute_mse}
    return {key: compute_score(image, reference) for key, compute_score in functions.items()}


def _compute_block_extrema(values: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return the minimum and maximum of each complete block. A smaller array is one block."""
    height, width = values.shape
    rows, columns = min(_BLOCK_SIZE, height), min(_BLOCK_SIZE, width)
    kernel = np.ones((rows, columns), np.uint8)
    corners = np.s_[: height - rows + 1 : rows, : width - columns + 1 : columns]
    low = cv2.erode(values, kernel, anchor=(0, 0))[corners]
    high = cv2.dilate(values, kernel, anchor=(0, 0))[corners]
    return low.astype(np.float64), high.astype(np.float64)


def _compute_uicm(image: ImageArray) -> float:
    """Return colorfulness: from the opponent colors' 10% trimmed means, and their variances."""
    red, green, blue = image.reshape(-1, 3).T.astype(np.float32)
    opponents = np.sort([red - green, (red + green) / 2 - blue])
    count = opponents.shape[1]
    trimmed = opponents[:, math.ceil(count / 10) : count - count // 10] if count > 1 else opponents
    means = trimmed.mean(1, dtype=np.float64)
    variance = np.square(opponents - means[:, None]).mean(1).sum()
    return float(-0.0268 * np.hypot(*means) + 0.1586 * math.sqrt(variance))


def _compute_uism(image: ImageArray) -> float:
    """Return sharpness: the EME of each channel times its Sobel magnitude, floored at one level."""
    total = 0.0
    for weight, channel in zip(LUMA, cv2.split(image.astype(np.float32)), strict=True):
        edges = cv2.magnitude(cv2.Sobel(channel, -1, 1, 0), cv2.Sobel(channel, -1, 0, 1))
        low, high = _compute_block_extrema(np.maximum(channel * edges / max(edges.max(), 1e-6), 1))
        total += weight * 2 * np.log(high / low).mean()
    return float(total)


def _compute_uiconm(image: ImageArray) -> float:
    """Return contrast: the logAMEE of the luma, with PLIP arithmetic in each block's ratio."""
    low, high = _compute_block_extrema(image @ LUMA)
    difference = _PLIP_GAMMA * (high - low) / (_PLIP_GAMMA - low)
    ratio = difference / np.maximum(high + low - high * low / _PLIP_GAMMA, 1e-9)
    return float(-(ratio * np.log(np.maximum(ratio, 1e-9))).mean())


def compute_uiqm(image: ImageArray) -> dict[str, float]:
    """Return UIQM (Panetta, Gao and Agaian 2016) and its three components."""
    uicm, uism, uiconm = _compute_uicm(image), _compute_uism(image), _compute_uiconm(image)
    total = 0.0282 * uicm + 0.2953 * uism + 3.5753 * uiconm
    return {"uiqm": total, "uicm": uicm, "uism": uism, "uiconm": uiconm}


def _compute_uciqe_terms(lab: NDArray[np.floating]) -> tuple[FloatArray, float, float]:
    """Return each pixel's chroma, the luminance contrast and the mean saturation of K×3 `lab`."""
    lightness, chroma = lab[:, 0], np.hypot(lab[:, 1], lab[:, 2])
    darkest, brightest = np.quantile(lightness, [0.01, 0.99])
    saturation = chroma / np.maximum(np.hypot(chroma, lightness), 1e-6)
    return chroma, float(brightest - darkest), float(saturation.mean())


def _combine_uciqe_terms(chroma_spread: float, contrast: float, saturation: float) -> float:
    return 0.4680 * chroma_spread + 0.2745 * contrast + 0.2576 * saturation


def compute_uciqe(image: ImageArray) -> dict[str, float]:
    """Return UCIQE (Yang and Sowmya 2015) and its three components, on CIELab divided by 100."""
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab).reshape(-1, 3) / 100
    chroma, contrast, saturation = _compute_uciqe_terms(lab)
    components = float(chroma.std()), contrast, saturation
    keys = "uciqe", "chroma_std", "luminance_contrast", "saturation"
    return dict(zip(keys, (_combine_uciqe_terms(*components), *components), strict=True))


def compute_uciqe_papers(image: ImageArray) -> dict[str, float]:
    """Return the UCIQE variant that most papers report, for comparison with their tables.

    It uses 8-bit CIELab divided by 255, in which a and b keep their offset of 128, so gray has a
    chroma C of 0.71. In place of the deviation of C, it uses sqrt(mean |1 - (mean C / C)²|).
    """
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).reshape(-1, 3).astype(np.float32) / 255
    chroma, contrast, saturation = _compute_uciqe_terms(lab)
    spread = math.sqrt(np.abs(1 - np.square(chroma.mean(dtype=np.float64) / chroma)).mean())
    return {"uciqe_papers": _combine_uciqe_terms(spread, contrast, saturation)}
