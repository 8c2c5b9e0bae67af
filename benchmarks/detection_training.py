"""Training the benchmark's detector. A step has static shapes and never reads from the host."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.detection_data import HEIGHT, WIDTH, Dataset, Indices
from benchmarks.detection_network import STRIDE, CenterDetector, load_backbone
from uw_enhance.frame import FloatArray, ImageArray
from uw_enhance.quality.average_precision import MAX_DETECTIONS

_CROP_SIZE = 256
_LEARNING_RATE = 2e-3


def sample_batches(
    versions: Sequence[int], images: Indices, shape: tuple[int, int], seed: int
) -> FloatArray:
    """Return the parameters of each crop, as step×batch×8. Only the version depends on `versions`.

    The columns are version, image, center x, center y, scale x (negative to mirror), scale y,
    saturation and gain. The color jitter has the range of YOLO's defaults.
    """
    random = np.random.default_rng(seed)
    scale = np.exp(random.uniform(-0.4, 0.4, shape))  # image pixels per crop pixel
    margin = 0.4 * _CROP_SIZE * scale
    columns = [
        random.choice(images, shape),
        *(margin + random.random(shape) * (size - 2 * margin) for size in (WIDTH, HEIGHT)),
        scale * random.choice([-1, 1], shape),
        scale,
        random.uniform(0.3, 1.7, shape),
        random.uniform(0.6, 1.4, shape),
    ]
    return np.stack([random.choice(versions, shape), *columns], -1).astype(np.float32)


def crop_images(images: Tensor, parameters: Tensor) -> Tensor:
    """Return B×3×256×256 crops in [0, 1] of B×H×W×3 uint8 `images`."""
    offsets = torch.arange(_CROP_SIZE, device=images.device) + (1 - _CROP_SIZE) / 2
    x = (parameters[:, 2:3] + parameters[:, 4:5] * offsets) * (2 / WIDTH) - 1
    y = (parameters[:, 3:4] + parameters[:, 5:6] * offsets) * (2 / HEIGHT) - 1
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1)
    crops = functional.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    saturation, gain = parameters[:, 6:, None, None, None].unbind(1)
    value = crops.amax(1, keepdim=True)
    return ((value + saturation * (crops - value)) * (gain / 255)).clamp(0, 1)


def crop_boxes(corners: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centers and sizes in the crop of B×K×4 `corners`, and which are visible."""
    points = corners.unflatten(2, (2, 2)) - parameters[:, None, None, 2:4]
    points = points / parameters[:, None, None, 4:6] + _CROP_SIZE / 2
    clipped = points.clamp(0, _CROP_SIZE)
    full_sizes, sizes = ((ends[:, :, 1] - ends[:, :, 0]).abs() for ends in (points, clipped))
    is_visible = sizes.prod(2) > 0.3 * full_sizes.prod(2)  # false for the empty padding boxes
    return clipped.mean(2), sizes, is_visible


def _compute_giou(first: Tensor, second: Tensor) -> Tensor:
    """Return the generalized IoU (Rezatofighi et al. 2019) of two B×4×H×W maps of boxes."""
    lows = torch.stack([box[:, :2] - box[:, 2:] / 2 for box in (first, second)])
    highs = torch.stack([box[:, :2] + box[:, 2:] / 2 for box in (first, second)])
    inner, outer = (highs.amin(0) - lows.amax(0)).clamp(min=0), highs.amax(0) - lows.amin(0)
    # The gradient of `prod` synchronizes with the host.
    intersection, hull = inner[:, 0] * inner[:, 1], outer[:, 0] * outer[:, 1] + 1e-6
    union = first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - intersection + 1e-6
    return intersection / union - (hull - union) / hull


def compute_loss(boxes: Tensor, logits: Tensor, labels: Tensor, parameters: Tensor) -> Tensor:
    """Return CenterNet's focal loss plus TTFNet's Gaussian-weighted GIoU loss (Liu et al. 2020).

    `boxes` and `logits` are the detector's maps. `labels` is B×K×5: corners and class index.
    """
    centers, sizes, is_visible = crop_boxes(labels[..., :4], parameters)
    cells = torch.arange(_CROP_SIZE // STRIDE, device=labels.device)
    sigmas = (sizes / (6 * STRIDE)).clamp(min=0.4)
    distances = (cells - (centers / STRIDE).floor()[..., None]) / sigmas[..., None]
    along_x, along_y = (-0.5 * distances.square()).exp().unbind(2)
    gaussians = (along_y * is_visible[..., None])[..., None] * along_x[:, :, None]  # B×K×H×W
    is_class = labels[..., 4:] == torch.arange(logits.shape[1], device=labels.device)
    heatmap = (gaussians[:, :, None] * is_class[..., None, None]).amax(1)
    scores = logits.sigmoid()
    focal = torch.where(
        heatmap == 1,
        (1 - scores).square() * functional.softplus(-logits),
        (1 - heatmap) ** 4 * scores.square() * functional.softplus(logits),
    )
    weights, nearest = (gaussians / gaussians.sum((2, 3), keepdim=True).clamp(min=1)).max(1)
    box_indices = nearest.flatten(1)[:, None].expand(-1, 4, -1)
    targets = torch.cat([centers, sizes], 2).transpose(1, 2).gather(2, box_indices)
    box_loss = weights * (1 - _compute_giou(boxes, targets.reshape(boxes.shape)))
    loss: Tensor = (focal.sum() + 3 * box_loss.sum()) / is_visible.sum().clamp(min=1)
    return loss


class Trainer:
    """Trains one detector after another in the same tensors, so one CUDA graph serves them all.

    `images` is version×image×H×W×3 uint8, and is held on `device`.
    """

    def __init__(
        self, dataset: Dataset, images: ImageArray, backbone: Path, batch_size: int, device: str
    ) -> None:
        self._backbone_path, self._class_count = backbone, len(dataset.class_names)
        self._images = torch.from_numpy(images).to(device)
        labels = np.zeros((len(dataset.labels), max(map(len, dataset.labels)), 5), np.float32)
        for image_index, boxes in enumerate(dataset.labels):
            for box_index, box in enumerate(boxes):
                labels[image_index, box_index] = *box.corners, box.class_index
        self._labels = torch.from_numpy(labels).to(device)
        batch = sample_batches([0], np.arange(len(labels)), (1, batch_size), 0)[0]
        self._parameters = torch.from_numpy(batch).to(device)
        self._learning_rate = torch.zeros((), device=device)
        self._mean_loss = torch.zeros((), device=device)
        self.detector = CenterDetector(self._class_count)
        self.detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = torch.optim.AdamW(
            self.detector.parameters(),
            self._learning_rate,
            weight_decay=0.05,
            fused=True,
            capturable=self._images.is_cuda,
        )
        self._execute_step = self._capture_step().replay if self._images.is_cuda else self.run_step

    def run_step(self) -> None:
        """Run one optimizer step on the current batch parameters."""
        self._optimizer.zero_grad()
        versions, indices = self._parameters[:, :2].long().unbind(1)
        images = self._images.flatten(0, 1).index_select(0, versions * len(self._labels) + indices)
        crops = crop_images(images, self._parameters).contiguous(memory_format=torch.channels_last)
        boxes, logits = self.detector.predict_maps(crops)
        loss = compute_loss(boxes, logits, self._labels.index_select(0, indices), self._parameters)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.detector.parameters(), 10.0)
        self._optimizer.step()
        self._mean_loss.lerp_(loss.detach(), 0.05)

    def _capture_step(self) -> torch.cuda.CUDAGraph:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # creates the optimizer's state and cuDNN's plans
                self.run_step()
        torch.cuda.synchronize()
        self._optimizer.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self.run_step()
        return graph

    def measure_step_time_s(self, step_count: int = 20) -> float:
        """Return the mean duration of a step."""
        self._execute_step()
        self._mean_loss.item()  # waits for the device
        start_s = time.perf_counter()
        for _ in range(step_count):
            self._execute_step()
        self._mean_loss.item()
        return (time.perf_counter() - start_s) / step_count

    def train_detector(
        self, versions: Sequence[int], images: Indices, step_count: int, seed: int
    ) -> float:
        """Train from the pretrained backbone on `versions` of `images`. Return the final loss."""
        torch.manual_seed(seed)
        initial = CenterDetector(self._class_count)
        load_backbone(initial.backbone, self._backbone_path)
        self.detector.train().load_state_dict(initial.state_dict())
        for state in self._optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        self._mean_loss.zero_()
        batches = sample_batches(versions, images, (step_count, len(self._parameters)), seed)
        for step, batch in enumerate(torch.from_numpy(batches).to(self._parameters.device)):
            warm_up = min(1, (step + 1) / (0.05 * step_count))
            decay = (1 + math.cos(math.pi * step / step_count)) / 2
            self._learning_rate.fill_(_LEARNING_RATE * warm_up * decay)
            self._parameters.copy_(batch)
            self._execute_step()
        return self._mean_loss.item()

    @torch.no_grad()
    def detect_objects(self, version: int, images: Indices) -> FloatArray:
        """Return image×100×6 detections: corners, class index and confidence."""
        self.detector.eval()
        batches = []
        batch_size = 64 if self._images.is_cuda else 2  # a CPU is fastest within its cache
        # A partial batch is padded, because cuDNN builds new plans for each shape.
        padded = np.resize(images, len(images) + -len(images) % batch_size)
        for indices in torch.from_numpy(padded).to(self._images.device).split(batch_size):
            pixels = self._images[version].index_select(0, indices).permute(0, 3, 1, 2)
            output = self.detector(pixels / 255)
            scores, positions = output[:, 4:].flatten(1).topk(MAX_DETECTIONS)
            classes, cells = positions // output.shape[2], positions % output.shape[2]
            centers, sizes = output[:, :4].gather(2, cells[:, None].expand(-1, 4, -1)).chunk(2, 1)
            columns = centers - sizes / 2, centers + sizes / 2, classes[:, None].float()
            batches.append(torch.cat([*columns, scores[:, None]], 1).transpose(1, 2))
        return torch.cat(batches)[: len(images)].cpu().numpy()
