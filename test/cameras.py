"""Encoders for every ROS image encoding, implemented from the format specifications."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

RGB_ENCODINGS = [name + bits for name in ("rgb", "bgr", "rgba", "bgra") for bits in ("8", "16")] + [
    "8UC3"
]
MONO_ENCODINGS = ["mono8", "mono16", "8UC1"]
BAYER_ENCODINGS = [
    f"bayer_{order}{bits}" for order in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)
]
YUV_ENCODINGS = ["uyvy", "yuv422", "yuyv", "yuv422_yuy2", "nv12", "nv21", "nv24"]
BT601 = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])


def encode_planes(rgb, encoding):
    """Return each plane of H×W×3 uint8 `rgb`, with its row stride as a multiple of `step`."""
    if encoding in YUV_ENCODINGS:
        y, u, v = np.moveaxis(np.rint(rgb / 255 @ BT601.T + [16, 128, 128]).astype("u1"), 2, 0)
        if encoding == "nv24":
            return [(y, 1), (np.dstack([u, v]), 2)]
        if encoding.startswith("nv"):
            return [(y, 1), (np.dstack([u, v] if encoding == "nv12" else [v, u])[::2, ::2], 1)]
        parts = {"u": u[:, ::2], "v": v[:, ::2], "0": y[:, ::2], "1": y[:, 1::2]}
        order = "u0v1" if encoding in ("uyvy", "yuv422") else "0u1v"
        return [(np.dstack([parts[key] for key in order]), 1)]
    values = rgb.astype("u2") * 257 if encoding.endswith("16") else rgb
    if encoding in MONO_ENCODINGS:
        return [(values[..., 1], 1)]
    if encoding in BAYER_ENCODINGS:
        mosaic = np.empty(values.shape[:2], values.dtype)
        for index, channel in enumerate(encoding[6:10]):
            cell = np.s_[index // 2 :: 2, index % 2 :: 2]
            mosaic[cell] = values[cell][..., "rgb".index(channel)]
        return [(mosaic, 1)]
    values = values if encoding.startswith("rgb") else values[..., ::-1]
    return [(np.dstack([values, values[..., 0]]) if "a" in encoding else values, 1)]


def encode_image_fields(rgb, encoding, padding=0, big_endian=False):
    """Return the Image message fields for H×W×3 uint8 `rgb`, with `padding` bytes per row."""
    data, step = b"", None
    for values, step_multiple in encode_planes(rgb, encoding):
        stored = np.ascontiguousarray(values, values.dtype.newbyteorder(">" if big_endian else "<"))
        rows = stored.reshape(len(values), -1).view("u1")
        step = step or rows.shape[1] + padding
        data += np.pad(
            rows, [(0, 0), (0, step_multiple * step - rows.shape[1])], constant_values=99
        ).tobytes()
    height, width = rgb.shape[:2]
    return SimpleNamespace(
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=int(big_endian),
        step=step,
        data=np.frombuffer(data, "u1"),
    )


def encode_video_packets(frames, codec="h264", parameters="bframes=0", pixel_format="yuv420p"):
    """Return (frame index, is keyframe, data) for each packet, with a keyframe every four frames.

    The colors are BT.601 and the stream does not say so, as with most cameras' drivers.
    """
    name = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{name}", "w")
    encoder.height, encoder.width = frames[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = pixel_format, Fraction(1, 30)
    encoder.thread_count = 1
    defaults = "keyint=4:min-keyint=4:scenecut=0:repeat-headers=1:qp=10"
    defaults += ":log-level=none:open-gop=0" if codec == "hevc" else ""
    encoder.options = {f"{name}-params": f"{defaults}:{parameters}"}
    packets = []
    for index, rgb in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return [(item.pts, item.is_keyframe, bytes(item)) for item in packets + encoder.encode(None)]


def build_video_fields(type_name, header, codec, packet):
    """Return the fields of a `type_name` message for one of `encode_video_packets`."""
    index, is_keyframe, data = packet
    fields = {"data": np.frombuffer(data, "u1")}
    if type_name.endswith("FFMPEGPacket"):
        fields |= {"width": 0, "height": 0, "pts": index, "is_bigendian": False, "header": header}
        return fields | {"flags": int(is_keyframe), "encoding": f"{codec};yuv420p;bgr8;rgb8"}
    fields["format"] = codec.replace("hevc", "h265")
    if type_name.endswith("CompressedVideo"):
        return fields | {"timestamp": header.stamp, "frame_id": header.frame_id}
    return fields | {"header": header}


def decode_video_packets(packets, codec="h264"):
    """Return the RGB frame of each of the bytes-like `packets`, which must need no reordering."""
    decoder, frames = av.CodecContext.create(codec, "r"), []
    decoder.thread_count = 1
    for data in packets:
        (frame,) = decoder.decode(av.Packet(bytes(data)))
        frames.append(frame.to_ndarray(format="rgb24", src_colorspace="itu709"))
    return frames
