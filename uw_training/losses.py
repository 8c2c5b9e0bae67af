"""MetaUE's equation 4, MTUR-Net's loss, and the terms that the bundled recipes add.

Images are N×3×H×W tensors, nominally in [0, 1].
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from uw_enhance import physics
from uw_enhance.correction.apply_torch import apply_grid, apply_matrix, resize
from uw_enhance.models.base import Prediction
from uw_training.data.batch import Batch
from uw_training.recipe import LossWeights

_MSE_FLOOR = 2e-4  # a PSNR of 37 dB; below this MSE, the log term stops amplifying the gradient
_UNPENALIZED_NOISE_GAIN = 3.0
_MIN_DETAIL_GAIN = 1.7


def apply_leaky_clip(image: Tensor) -> Tensor:
    """Clip to [0, 1] as inference does, with a slope of 0.1 outside to keep a gradient."""
    return image.clamp(0, 1).lerp(image, 0.1)


def _compute_ssim_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return 1 - SSIM per image, over 4×4 blocks, which approximate its window on a thumbnail."""
    moments = torch.cat([first, second, first**2 + second**2, first * second], 1)
    first_mean, second_mean, squares, product = F.avg_pool2d(moments, 4).chunk(4, 1)
    squared_means, mean_product = first_mean**2 + second_mean**2, first_mean * second_mean
    luminance = (2 * mean_product + 1e-4) / (squared_means + 1e-4)
    structure = (2 * (product - mean_product) + 9e-4) / (squares - squared_means + 9e-4)
    return 1 - (luminance * structure).mean((1, 2, 3))


def _compute_local_loss(error: Tensor, raw: Tensor) -> Tensor:
    """Return the L1 norm per image of the part of `error` that no color matrix could remove.

    The rest is several times larger and mostly unpredictable, so it hides this part's gradient.
    """
    colors, error = (
        values - values.mean(2, keepdim=True) for values in (raw.flatten(2), error.flatten(2))
    )
    ridge = 1e-5 * colors.shape[2] * torch.eye(3, device=raw.device)
    inverse = torch.linalg.inv_ex(colors @ colors.mT + ridge).inverse
    loss: Tensor = (error - error @ colors.mT @ inverse @ colors).abs().mean((1, 2))
    return loss


def _compute_artifact_loss(image: Tensor, reference: Tensor) -> Tensor:
    """Return a penalty per image for clipped highlights, raised blacks and excess red."""
    image, reference = image[..., ::2, ::2], reference[..., ::2, ::2]
    highlights = (image - reference.clamp_min(0.95)).relu().mean(1)
    blacks = torch.where(reference.amax(1) < 0.08, (image - reference).mean(1).relu(), 0)
    red, reference_red = (rgb[:, 0] - rgb[:, 1:].mean(1) for rgb in (image, reference))
    return (3 * highlights + blacks + (red - reference_red.clamp_min(0) - 0.03).relu()).mean((1, 2))


def _compute_clipping_loss(image: Tensor, raw: Tensor) -> Tensor:
    """Penalize values near saturation. The margin is for detail that the thumbnail averages out."""
    excess = (image.amax(1) - raw.amax(1).clamp_min(0.92)).relu()
    return (excess / (excess + 0.1)).mean()


def _compute_redness_loss(image: Tensor, raw: Tensor) -> Tensor:
    """Penalize a pixel that is clearly redder than neutral in `image`, unless it is also in `raw`.

    Water removes red, so a correction may move a pixel toward neutral, but not far beyond it.
    """
    limit = 1.15 * image[:, 1].detach() + 0.03 + 2.5 * (raw[:, 0] - raw[:, 1]).relu()
    return ((image[:, 0] - limit).relu().square().mean((1, 2)) + 1e-5).sqrt().mean()


def _compute_detail_loss(image: Tensor, raw: Tensor) -> Tensor:
    """Return a penalty per image for a gain of band-pass luma below `_MIN_DETAIL_GAIN`."""
    luma = torch.cat([image.mean(1, keepdim=True), raw.mean(1, keepdim=True)], 1)
    detail = (luma[..., 1:-1, 1:-1] - F.avg_pool2d(luma, 3, 1)).abs().mean((2, 3)) + 1e-4
    return (_MIN_DETAIL_GAIN * detail[:, 1] / detail[:, 0]).log().relu()


def _compute_color_cast_loss(image: Tensor, transmission: Tensor) -> Tensor:
    """Return each image's mean chroma in the nearest pixels. Distant water keeps its color."""
    weights = (4 * (transmission.mean(1) + 1e-3).log()).flatten(1).softmax(1)
    color = (
        F.avg_pool2d(image, image.shape[2] // transmission.shape[2]).flatten(2) * weights[:, None]
    ).sum(2)
    return (
        (color - color.mean(1, keepdim=True)).abs() / (color.mean(1, keepdim=True).detach() + 0.1)
    ).mean(1)


def compute_consistency_loss(clean: Prediction, occluded: Prediction, batch: Batch) -> Tensor:
    """Return the mean difference between two corrections of the same pixels.

    Args:
        clean: The prediction for `batch.raw`.
        occluded: The prediction for `batch.occluded`. Pixels near the occlusion are not compared.
        batch: A batch with at least one occluded image.
    """
    assert occluded.matrix is not None
    assert occluded.grid is not None
    image = apply_grid(
        apply_matrix(batch.select_occluded(batch.raw), occluded.matrix), occluded.grid
    )
    difference = apply_leaky_clip(image) - apply_leaky_clip(batch.select_occluded(clean.image))
    is_visible = F.max_pool2d(batch.occlusion_mask, 9, 1, 4) < 0.02
    return (difference.abs().mean(1, keepdim=True) * is_visible).sum() / (is_visible.sum() + 1)


def _compute_map_error(estimate: Tensor, target: Tensor) -> Tensor:
    """Return `estimate` less `target`, at the size of `estimate`."""
    error: Tensor = estimate - F.interpolate(target, estimate.shape[2:], mode="area")
    return error


def _compute_map_loss(estimate: Tensor, target: Tensor) -> Tensor:
    return _compute_map_error(estimate, target).abs().mean()


def _compute_relative_range_loss(estimate: Tensor, target: Tensor) -> Tensor:
    """Return the L1 loss between two transmission maps, after removing each one's mean.

    The error of the mean is the larger part of the plain loss, and hides this part's gradient.
    """
    error = _compute_map_error(estimate, target)
    return (error - error.mean((2, 3), keepdim=True)).abs().mean()


def compute_losses(prediction: Prediction, batch: Batch, weights: LossWeights) -> dict[str, Tensor]:
    """Return the weighted scalar loss terms, keyed by the field names of `weights`.

    Args:
        prediction: The network's float32 output for `batch.raw`.
        batch: The inputs and the ground truth. A term whose ground truth is absent is omitted.
        weights: The weight of each term.
    """
    terms = {}

    def average_images(losses: Tensor) -> Tensor:
        return (losses * batch.weight).mean()

    # The papers' networks, which have neither a matrix nor a gate, keep the published loss.
    is_published = prediction.matrix is None and prediction.gate is None
    image = prediction.image if is_published else apply_leaky_clip(prediction.image)
    error = image - batch.reference
    terms["image"] = average_images(error.abs().mean((1, 2, 3)))
    if weights.log_mse:
        terms["log_mse"] = average_images((error.square().mean((1, 2, 3)) / _MSE_FLOOR).log1p())
    if weights.ssim:
        terms["ssim"] = average_images(_compute_ssim_loss(image, batch.reference))
    if weights.excess:
        terms["excess"] = average_images(_compute_artifact_loss(prediction.image, batch.reference))
    if weights.clipping:
        terms["clipping"] = _compute_clipping_loss(prediction.image, batch.raw)
    if weights.redness:
        terms["redness"] = _compute_redness_loss(image, batch.raw)
    is_labelled = batch.gate == 1
    if weights.detail:
        terms["detail"] = (_compute_detail_loss(image, batch.raw) * is_labelled).mean()
    if weights.color_cast:
        casts = _compute_color_cast_loss(image, prediction.transmission.detach())
        terms["color_cast"] = (casts * is_labelled).mean()
    if weights.gate and prediction.gate is not None:
        likelihood = 1 - (prediction.gate.flatten() - batch.gate.nan_to_num()).abs()
        terms["gate"] = torch.where(batch.gate.isnan(), 0, -(likelihood + 1e-3).log()).mean()
    if len(batch.context_only):
        return {name: getattr(weights, name) * term for name, term in terms.items()}
    if weights.local:
        terms["local"] = average_images(_compute_local_loss(error, batch.raw))
    maps = prediction.transmission, prediction.background_light
    for name, estimate in zip(("transmission", "background_light"), maps, strict=True):
        if getattr(weights, name) and len(batch.transmission):
            terms[name] = _compute_map_loss(batch.select_mapped(estimate), getattr(batch, name))
    if weights.relative_range and len(batch.transmission):
        estimate = batch.select_mapped(prediction.transmission)
        terms["relative_range"] = _compute_relative_range_loss(estimate, batch.transmission)
    if weights.reconstruction:
        full_maps = (resize(values, image.shape[2:]) for values in maps)
        terms["reconstruction"] = F.l1_loss(physics.form_image(image, *full_maps), batch.raw)
    if weights.real_maps and len(batch.transmission) < len(batch.raw):
        transmission, light = map(batch.select_unmapped, maps)
        scene = F.adaptive_avg_pool2d(batch.select_unmapped(batch.reference), light.shape[2])
        # Only B gets a gradient. Otherwise t = 1 would fit every image that equals its reference.
        reconstruction = physics.form_image(scene, transmission.detach(), light)
        terms["real_maps"] = _compute_map_loss(reconstruction, batch.select_unmapped(batch.raw))
    if weights.dark_channel:
        light = physics.estimate_background_light(batch.raw)
        target = physics.estimate_dark_channel_transmission(batch.raw, light).expand_as(batch.raw)
        terms["dark_channel"] = _compute_map_loss(prediction.transmission, target)
    if prediction.matrix is not None and prediction.learned_grid is not None:
        raw, reference = (rgb[..., ::3, ::3].contiguous() for rgb in (batch.raw, batch.reference))
        matrix_error = apply_leaky_clip(apply_matrix(raw, prediction.matrix)) - reference
        terms["matrix_alone"] = average_images(matrix_error.abs().mean((1, 2, 3)))
        differences = [prediction.learned_grid.diff(dim=axis).abs().mean() for axis in (2, 3)]
        terms["grid_roughness"] = torch.stack(differences).sum()
        # The norm of a matrix row is the gain of sensor noise in that output channel.
        gains = prediction.matrix[..., :3].norm(dim=2)
        terms["noise_gain"] = (gains - _UNPENALIZED_NOISE_GAIN).relu().square().mean()
    return {name: getattr(weights, name) * term for name, term in terms.items()}
