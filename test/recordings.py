"""Small test bags and videos, written independently of the code under test."""

import functools
from fractions import Fraction

import av
import cv2
import numpy as np
import tifffile
from cameras import encode_image_fields
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from uw_enhance.cli.main import main

INFINITE_DURATION = QosTime(2147483647, 4294967295)
BEST_EFFORT = Qos(
    QosHistory.KEEP_LAST,
    5,
    QosReliability.BEST_EFFORT,
    QosDurability.VOLATILE,
    INFINITE_DURATION,
    INFINITE_DURATION,
    QosLiveliness.AUTOMATIC,
    INFINITE_DURATION,
    False,
)


def get_frame_stamp_ns(index):
    """Return the stamp of frame `index` of a 30 Hz camera."""
    return 1_700_000_000 * 10**9 + index * 33_333_333


def write_bag(
    path, frames, storage="MCAP", version=9, compression="NONE", corrupt_index=None, first_index=0
):
    """Write a raw camera with its camera_info, a JPEG camera, depth and a latched custom type."""
    ros1 = storage == "ROS1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    store.register(get_types_from_msg("float32 bar", "rov/msg/Pressure"))
    if ros1:
        writer = rosbag1.Writer(path)
        if compression != "NONE":
            writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(
            path, version=version, storage_plugin=rosbag2.StoragePlugin[storage]
        )
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}

    def write_message(topic, index, type_name, **fields):
        if type_name.startswith("sensor"):
            time = store.types["builtin_interfaces/msg/Time"](
                *divmod(get_frame_stamp_ns(index), 10**9)
            )
            sequence = [index] if ros1 else []
            fields["header"] = store.types["std_msgs/msg/Header"](*sequence, time, "camera")
        if topic not in connections:
            is_latched = topic == "/pressure"
            qos = (
                BEST_EFFORT._replace(durability=QosDurability.TRANSIENT_LOCAL)
                if is_latched
                else BEST_EFFORT
            )
            qos_options = {"latching": int(is_latched)} if ros1 else {"offered_qos_profiles": [qos]}
            connections[topic] = writer.add_connection(
                topic, type_name, typestore=store, **qos_options
            )
        serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
        data = serialize(store.types[type_name](**fields), type_name)
        data = data[:50] if index == corrupt_index and topic == "/front/image_raw" else data
        writer.write(
            connections[topic], get_frame_stamp_ns(index) + list(connections).index(topic), data
        )

    with writer:
        for index, rgb in enumerate(frames, first_index):
            write_message(
                "/front/image_raw",
                index,
                "sensor_msgs/msg/Image",
                **vars(encode_image_fields(rgb, "rgb8")),
            )
            matrices = {"d": np.zeros(5), "k": np.ones(9), "r": np.ones(9), "p": np.ones(12)}
            write_message(
                "/front/camera_info",
                index,
                "sensor_msgs/msg/CameraInfo",
                **{name.upper() if ros1 else name: value for name, value in matrices.items()},
                **dict.fromkeys(["height", "width", "binning_x", "binning_y"], 1),
                distortion_model="plumb_bob",
                roi=store.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False),
            )
            jpeg = cv2.imencode(".jpg", rgb[..., ::-1])[1].ravel()
            write_message(
                "/aft/color/compressed",
                index,
                "sensor_msgs/msg/CompressedImage",
                format="jpeg",
                data=jpeg,
            )
            depth = vars(encode_image_fields(rgb[:4, :4], "mono16")) | {"encoding": "16UC1"}
            write_message("/depth/image_raw", index, "sensor_msgs/msg/Image", **depth)
            write_message("/pressure", index, "rov/msg/Pressure", bar=float(index))
    return path


@functools.lru_cache(4)
def _load_bag(path, content):
    """Return the deserializer and the messages of a bag. `content` is only a key for the cache."""
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        store = reader.typestore
        deserialize = store.deserialize_cdr if reader.is2 else store.deserialize_ros1
        return deserialize, list(reader.messages())


def read_topic(path, topic):
    """Return the deserialized messages of `topic` in the bag at `path`."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    deserialize, messages = _load_bag(path, tuple(file.read_bytes() for file in files))
    return [deserialize(data, item.msgtype) for item, _, data in messages if item.topic == topic]


def write_video(
    path,
    frames,
    codec="libx264",
    pixel_format="yuv420p",
    times_ms=None,
    rotation=0,
    full_range=False,
    audio_codec="aac",
    encoder_options=None,
    container_options=None,
    prepare=None,
):
    """Write `frames` at 25 Hz, or at `times_ms`, with 0.2 s of a sine tone as the audio stream.

    `prepare(container, video_stream)` is called before the header is written.
    """
    with av.open(str(path), "w", container_options=container_options) as container:
        options = {"crf": "8"} if codec.startswith("lib") else {}
        options |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video = container.add_stream(codec, 25, options | (encoder_options or {}))
        encoder = video.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.time_base = pixel_format, Fraction(1, 1000)
        encoder.color_range, encoder.colorspace = 2 if full_range else 1, 1
        if rotation:
            video.set_display_rotation(rotation)
        audio = container.add_stream(audio_codec, 48000, layout="stereo")
        if prepare:
            prepare(container, video)
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb).reformat(
                format=pixel_format, dst_colorspace="itu709", dst_color_range=encoder.color_range
            )
            frame.pts, frame.time_base = (
                times_ms[index] if times_ms else 40 * index,
                encoder.time_base,
            )
            container.mux(video.encode(frame))
        tone = av.AudioFrame.from_ndarray(
            np.sin(np.arange(9600, dtype="f") / 9)[None], "fltp", "mono"
        )
        tone.sample_rate, tone.pts = 48000, 48 * (times_ms[0] if times_ms else 0)
        container.mux([*audio.encode(tone), *audio.encode(None), *video.encode(None)])
    return path


def read_video_frames(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def run_command(verb, *arguments):
    """Run `uw-enhance VERB` in this process, on the CPU, and return its exit status."""
    return main([verb, *map(str, arguments), "--device", "cpu"])


def list_files(directory):
    return {
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    }


def write_packed_tiff(path, values, bits):
    """Write H×W `values` with `bits` bits per sample, which older imagecodecs cannot encode."""
    sample_bits = (values[..., None] >> np.arange(bits)[::-1] & 1).astype(np.uint8)
    tifffile.imwrite(path, np.packbits(sample_bits.reshape(len(values), -1), axis=1), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages.first.tags["ImageWidth"].overwrite(values.shape[1])
        file.pages.first.tags["BitsPerSample"].overwrite(bits)
