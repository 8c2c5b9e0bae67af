"""Frame time at native resolution, compared with the same network in eager float32."""

import torch

from benchmarks.common import SIZES, create_parser, load_frames, measure_medians_ms, print_row
from uw_enhance import Enhancer
from uw_enhance.frame import ImageArray
from uw_enhance.models.serialization import load_network
from uw_enhance.quality.metrics import compute_psnr


def _measure_model(model: str, device: str, frame: ImageArray) -> None:
    enhancer = Enhancer(model, device, resolution="native")
    network = load_network(enhancer.weights).to(device)

    @torch.no_grad()
    def run_eager(_: int = 0) -> ImageArray:
        batch = torch.tensor(frame, device=device).permute(2, 0, 1)[None].contiguous() / 255
        image: torch.Tensor = network(batch).image[0].permute(1, 2, 0)
        return (image.clamp(0, 1) * 255).round().byte().contiguous().cpu().numpy()

    times = measure_medians_ms(
        {"eager": run_eager, "native": lambda _: enhancer(frame)}, rounds=3, calls=2
    )
    agreement = compute_psnr(enhancer(frame).image, run_eager())
    print_row(model, times["eager"], times["native"], times["eager"] / times["native"], agreement)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["metaue", "mtur"])
    parser.add_argument("--size", choices=SIZES, default="480p")
    arguments = parser.parse_args()
    print_row("model", "eager ms", "native ms", "speed-up", "agreement dB")
    for model in arguments.models:
        (frame,) = load_frames(arguments.video, SIZES[arguments.size], 1)
        _measure_model(model, arguments.device, frame)


if __name__ == "__main__":
    main()
