"""Throughput of the bag, video and images commands, and of the same I/O without enhancement.

Frame rates are measured in this process, and include flushing to disk. Peak memory and start-up
time are measured on the complete command, in a subprocess.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
from rosbags import rosbag2

from benchmarks.common import (
    ENCODINGS,
    MODELS,
    SIZES,
    create_parser,
    encode_message,
    load_frames,
    measure_medians_ms,
    print_row,
)
from uw_enhance.frame import ImageArray
from uw_enhance.media.bags.codec import get_codec
from uw_enhance.media.video import convert_to_rgb
from uw_enhance.media.video_file.reader import VideoReader
from uw_enhance.offline.job import Job
from uw_enhance.offline.runner import run_job
from uw_enhance.runtime.process import tune_process

COMMAND = [sys.executable, "-m", "uw_enhance.cli.main"]
ENCODERS = {"h264": "libx264", "hevc": "libx265"}
_X265_OPTIONS = {"preset": "ultrafast", "x265-params": "log-level=none"}
SOURCE_OPTIONS = {"h264": {"crf": "18"}, "hevc": {"crf": "18", **_X265_OPTIONS}}
TRANSCODING_OPTIONS = {
    "h264": {"crf": str(Job.crf), "preset": "superfast", "bf": "0"},
    "hevc": {"crf": str(Job.crf), **_X265_OPTIONS},
}
KINDS = ["bag", "video", "images", "video-quality", "memory", "start-up"]


def create_bag_writer(path: Path) -> rosbag2.Writer:
    return rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP)


def write_bag(path: Path, frames: list[ImageArray], count: int, encoding: str) -> None:
    codec, encoded_frames = get_codec("cdr"), [encode_message(frame, encoding) for frame in frames]
    with create_bag_writer(path) as writer:
        connection = writer.add_connection(
            "/image_raw", encoded_frames[0][0], typestore=codec.store
        )
        for index, (type_name, fields, data) in enumerate(islice(cycle(encoded_frames), count)):
            seconds, nanoseconds = divmod(index * 33_333_333, 10**9)
            stamp = codec.build_message(
                "builtin_interfaces/msg/Time", sec=seconds, nanosec=nanoseconds
            )
            header = codec.build_message("std_msgs/msg/Header", stamp=stamp, frame_id="camera")
            message = codec.build_message(type_name, header=header, data=data, **fields)
            writer.write(
                connection, index * 33_333_333, codec.store.serialize_cdr(message, type_name)
            )


def copy_bag_twice(source: Path, output: Path) -> None:
    """Copy each message to two topics: the bytes written when enhancing an rgb8 bag."""
    with rosbag2.Reader(source) as reader, create_bag_writer(output) as writer:
        type_name, store = reader.connections[0].msgtype, get_codec("cdr").store
        connections = [
            writer.add_connection(name, type_name, typestore=store) for name in ("/a", "/b")
        ]
        for _, time_ns, data in reader.messages():
            for connection in connections:
                writer.write(connection, time_ns, data)


def encode_video(
    frames: Iterable[av.VideoFrame],
    size: tuple[int, int],
    output: Path,
    codec: str,
    options: dict[str, str],
) -> None:
    with av.open(str(output), "w") as container:
        stream = container.add_stream(ENCODERS[codec], 30, options)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        (encoder.width, encoder.height), encoder.thread_type = size, "AUTO"
        for frame in frames:
            frame.pict_type = 0  # let the encoder select the frame type, as it does for new frames
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def transcode_video(source: Path, output: Path) -> None:
    with av.open(str(source)) as container:
        decoder = container.streams.video[0].codec_context
        size, options = (decoder.width, decoder.height), TRANSCODING_OPTIONS["h264"]
        encode_video(container.decode(video=0), size, output, "h264", options)


def copy_images(source: Path, output: Path) -> None:
    output.mkdir()
    for path in source.iterdir():
        pixels = cv2.imread(str(path))
        assert pixels is not None
        cv2.imwrite(str(output / path.name), pixels)


def measure_duration_s(task: Callable[[Path, Path], object], source: Path) -> float:
    """Return the minimum duration in seconds of three calls of `task(source, output)`."""
    durations_s = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            os.sync()
            start_s = time.perf_counter()
            task(source, Path(directory, source.name))
            os.sync()
            durations_s.append(time.perf_counter() - start_s)
    return min(durations_s)


def create_enhance_task(kind: str, model: str, device: str) -> Callable[[Path, Path], None]:
    def run_task(source: Path, output: Path) -> None:
        job = Job(kind, source, output, model=model, device=device, quiet=True)
        if error := run_job(job).fatal_error:
            raise RuntimeError(error)

    return run_task


def measure_encoding_psnr_db(source: Path, output: Path, model: str, device: str) -> float:
    """Return the RGB PSNR of the `video` command's output against the unencoded enhanced frames."""
    create_enhance_task("video", model, device)(source, output)
    job, errors = Job("video", source, output, model=model, device=device), []
    with (
        closing(VideoReader(source)) as inputs,
        closing(VideoReader(output)) as outputs,
        closing(job.create_stream(job.create_enhancer())) as stream,
    ):
        for (time_s, frame), (_, encoded) in zip(
            inputs.read_frames(), outputs.read_frames(), strict=True
        ):
            expected = stream(convert_to_rgb(frame), time_s).image
            difference = convert_to_rgb(encoded).astype(np.float32) - expected
            errors.append(np.mean(np.square(difference / np.iinfo(expected.dtype).max)))
    output.unlink()
    return float(-10 * np.log10(np.mean(errors)))


def measure_peak_memory_mb(verb: str, source: Path, output: Path) -> float:
    """Return the peak RSS of `uw-enhance VERB` in MiB. `getrusage` would include this process's."""
    program = (
        "import sys, uw_enhance.cli.main as cli; cli.main();print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output(
        [sys.executable, "-c", program, verb, source, output], text=True
    )
    shutil.rmtree(output) if output.is_dir() else output.unlink()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    tune_process()
    parser = create_parser(__doc__)
    parser.add_argument("--size", choices=SIZES, default="1080p")
    parser.add_argument("--encoding", choices=ENCODINGS, default="rgb8", help="Encoding of the bag")
    parser.add_argument("--codec", choices=ENCODERS, default="h264", help="Codec of the video")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    count, size, codec = arguments.frames, SIZES[arguments.size], arguments.codec
    frames = load_frames(arguments.video, size, count)
    with tempfile.TemporaryDirectory() as directory:
        bag, video, images = (
            Path(directory, "bag"),
            Path(directory, "video.mp4"),
            Path(directory, "images"),
        )
        write_bag(bag, frames, count, arguments.encoding)
        if {"video", "video-quality", "memory"} & {*arguments.kinds}:
            encode_video(
                map(av.VideoFrame.from_ndarray, frames), size, video, codec, SOURCE_OPTIONS[codec]
            )
        images.mkdir()
        for index, frame in enumerate(frames):
            cv2.imwrite(str(images / f"{index}.jpg"), frame[..., ::-1])
        print_row("frames a second", "without enhancement", *arguments.models)
        for kind, source, baseline_task in (
            ("bag", bag, copy_bag_twice),
            ("video", video, transcode_video),
            ("images", images, copy_images),
        ):
            if kind in arguments.kinds:
                rate_tasks = [
                    baseline_task,
                    *(
                        create_enhance_task(kind, model, arguments.device)
                        for model in arguments.models
                    ),
                ]
                print_row(kind, *(count / measure_duration_s(task, source) for task in rate_tasks))
        if "video-quality" in arguments.kinds:
            output = Path(directory, "out.mp4")
            psnrs_db = (
                measure_encoding_psnr_db(video, output, model, arguments.device)
                for model in arguments.models
            )
            print_row("video PSNR in dB", "", *psnrs_db)
        if "memory" in arguments.kinds:
            long_bag, long_video = Path(directory, "long"), Path(directory, "long.mp4")
            write_bag(long_bag, frames, 10 * count, arguments.encoding)
            long_frames = map(av.VideoFrame.from_ndarray, islice(cycle(frames), 10 * count))
            encode_video(long_frames, size, long_video, codec, TRANSCODING_OPTIONS[codec])
            for verb, name, sources in (
                ("bag", "out", (bag, long_bag)),
                ("video", "out.mp4", (video, long_video)),
                ("images", "out", (video, long_video)),
            ):
                peaks = (
                    measure_peak_memory_mb(verb, path, Path(directory, name)) for path in sources
                )
                print_row(f"{verb}: peak MB, {count} and {10 * count} frames", *peaks)
        if "start-up" in arguments.kinds:
            image_arguments = [
                "images",
                str(images / "0.jpg"),
                f"{directory}/one.jpg",
                "--overwrite",
            ]
            tasks = {
                "--help": lambda _: subprocess.check_output([*COMMAND, "--help"]),
                "one image": lambda _: subprocess.check_output([*COMMAND, *image_arguments]),
            }
            print_row("ms for --help, and for one image", *measure_medians_ms(tasks, 1, 5).values())


if __name__ == "__main__":
    main()
