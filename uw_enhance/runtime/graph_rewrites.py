"""Replacements of layers with faster equivalents. The result is for inference only."""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm of `network` into its convolution, in place."""
    for module in list(network.modules()):
        if isinstance(module, nn.Sequential) and module and isinstance(module[-1], nn.BatchNorm2d):
            convolution, norm = module
            assert isinstance(convolution, nn.Conv2d)
            assert isinstance(norm, nn.BatchNorm2d)
            module[0], module[1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()


class _ParallelGroupNorm(nn.Module):
    """Group norm as generic reductions, which use the whole GPU.

    PyTorch's CUDA kernel assigns one thread block to each group, and a frame has only a few groups.
    """

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, features: Tensor) -> Tensor:
        norm, shape = self.norm, (len(features), self.norm.num_groups, -1)
        reduction = {"dim": (2, 3), "dtype": torch.float32}
        channel_means = torch.mean(features, **reduction).view(shape)  # type: ignore[call-overload]
        squares = torch.linalg.vector_norm(features, **reduction).square().view(shape)
        mean = channel_means.mean(2, keepdim=True)
        variance = squares.mean(2, keepdim=True) / features[0, 0].numel() - mean.square()
        scale = norm.weight.view(shape[1:]) * (variance.clamp_min(0) + norm.eps).rsqrt()
        shift = norm.bias.view(shape[1:]) - mean * scale
        shift, scale = (term.flatten(1)[..., None, None].to(features) for term in (shift, scale))
        return torch.addcmul(shift, features, scale)


def replace_group_norms(network: nn.Module) -> None:
    """Replace each group norm of `network`, in place, with one that is fast at batch size 1."""
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, nn.GroupNorm):
                setattr(module, name, _ParallelGroupNorm(child))
