"""Detecting a network that training has made unusable."""

import numpy as np
import torch

from uw_enhance.models.base import Network
from uw_training.data.batch import Batch
from uw_training.data.domain_randomization import sample_gray_subjects

_MAX_WEIGHT = torch.finfo(torch.float16).max  # weights files store kernels as float16
_MAX_MEAN_ERROR = 10  # of an output whose nominal range is [0, 1]
_MIN_CHANGE = 0.5 / 255  # a smaller change is lost in rounding to 8 bits
_PROBE_COUNT = 4


@torch.no_grad()
def has_diverged(network: Network, batch: Batch) -> bool:
    """Return whether `network` cannot be stored, gives no image, or corrects no image.

    The last is a gate that has saturated at 0, from which it gets no gradient. A gate may be off
    for every image of the training `batch`, so synthetic underwater images must confirm it.
    """
    if not all((tensor.abs() <= _MAX_WEIGHT).all() for tensor in network.parameters()):
        return True
    device = next(network.parameters()).device
    batch = batch.to(device)
    image = network(batch.raw).image
    if not (image - batch.reference).abs().mean() <= _MAX_MEAN_ERROR:
        return True
    if torch.equal(batch.raw, batch.reference) or (image - batch.raw).abs().max() > _MIN_CHANGE:
        return False
    probes, _ = sample_gray_subjects(_PROBE_COUNT, network.settings.size, np.random.default_rng(0))
    probes = probes.to(device)
    return bool((network(probes).image - probes).abs().max() <= _MIN_CHANGE)
