import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.sidedata.sidedata import Type
from recordings import read_video_frames, run_command, write_video

from uw_enhance.media.video_file.encoder import select_quality_options


@pytest.mark.parametrize(
    ("name", "audio_codec", "suffix", "expected_codec"),
    [
        ("in.mov", "pcm_s16le", ".mkv", "pcm_s16le"),
        ("in.avi", "pcm_s16le", ".mp4", "aac"),
        ("in.mov", "pcm_s16le", ".ts", "aac"),
        ("in.mov", "pcm_mulaw", ".mp4", "aac"),
        ("in.m2ts", "pcm_bluray", ".mkv", "flac"),
        ("in.mp4", "aac", ".webm", "opus"),
        ("in.ts", "aac", ".m4v", "aac"),
    ],
)
def test_audio_is_copied_or_transcoded(
    name, audio_codec, suffix, expected_codec, pan, tmp_path, capsys
):
    source = write_video(tmp_path / name, pan[:6], audio_codec=audio_codec)
    assert run_command("video", source, tmp_path / f"out{suffix}") == 0
    assert ("transcoded" in capsys.readouterr().err) == (expected_codec != audio_codec)
    with av.open(str(tmp_path / f"out{suffix}")) as container:
        assert container.streams.audio[0].cctx.codec.canonical_name == expected_codec
        resample = av.AudioResampler("fltp").resample
        frames = [item for frame in container.decode(audio=0) for item in resample(frame)]
    samples = np.hstack([frame.to_ndarray()[0] for frame in frames])
    assert len(samples) == pytest.approx(9600, abs=2500)
    peak_frequency = np.abs(np.fft.rfft(samples.astype(float))).argmax() / len(samples)
    assert peak_frequency == pytest.approx(1 / (18 * np.pi), rel=0.02)


def test_unknown_audio_codec_is_reported_by_name(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mov", pan[:3], audio_codec="pcm_mulaw")
    source.write_bytes(source.read_bytes().replace(b"ulaw", b"zzzz"))
    assert run_command("video", source, tmp_path / "out.mov") == 0
    assert "audio stream 1 (unknown codec" in capsys.readouterr().err
    assert len(read_video_frames(tmp_path / "out.mov")) == 3


def add_camera_metadata(container, video):
    container.metadata["com.apple.quicktime.location.ISO6709"] = "+59.9-010.7/"
    video.metadata["timecode"] = "01:02:03:04"
    chapter = {"id": 1, "start": 0, "end": 400, "time_base": Fraction(1, 1000)}
    container.set_chapters([chapter | {"metadata": {"title": "Transect"}}])
    telemetry = container.add_data_stream("bin_data")
    telemetry.metadata["handler_name"], telemetry.time_base = "GoPro MET", Fraction(1, 1000)
    for time_ms in (0, 200):
        packet = av.Packet(b"DEVC" + time_ms.to_bytes(4))
        packet.stream, packet.time_base = telemetry, Fraction(1, 1000)
        packet.pts, packet.dts, packet.duration = time_ms, time_ms, 200
        container.mux(packet)


def test_telemetry_tags_and_chapters_are_copied_or_named(pan, tmp_path, capsys):
    options = {"container_options": {"movflags": "use_metadata_tags"}}
    source = write_video(tmp_path / "in.mp4", pan, prepare=add_camera_metadata, **options)
    assert run_command("video", source, tmp_path / "out.mp4") == 0
    assert capsys.readouterr().err == ""
    assert b"gpmd" in (tmp_path / "out.mp4").read_bytes()
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.metadata["com.apple.quicktime.location.ISO6709"] == "+59.9-010.7/"
        assert container.streams.video[0].metadata["timecode"] == "01:02:03:04"
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["Transect"]
        packets = [packet for packet in container.demux(data=0) if packet.size]
        assert [(bytes(packet), float(packet.pts * packet.time_base)) for packet in packets] == [
            (b"DEVC" + time_ms.to_bytes(4), time_ms / 1000) for time_ms in (0, 200)
        ]
    assert run_command("video", source, tmp_path / "out.avi") == 0
    warnings = capsys.readouterr().err
    assert all(name in warnings for name in ("GoPro MET", "location", "chapters"))
    assert run_command("video", source, tmp_path / "cut.mp4", "--start", 0.2) == 0
    assert "timecode" in capsys.readouterr().err
    with av.open(str(tmp_path / "cut.mp4")) as container:
        (chapter,) = container.chapters()
        assert chapter["end"] * float(chapter["time_base"]) == pytest.approx(0.2)


@pytest.mark.parametrize("encoder", ["libx265", "libx264"])
def test_hdr10_metadata_is_preserved(encoder, pan, tmp_path):
    display = "G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(40000000,50)"
    options = {"x265-params": f"log-level=none:master-display={display}:max-cll=900,300"}
    source = write_video(
        tmp_path / "in.mp4", pan[:2], "libx265", "yuv420p10le", encoder_options=options
    )
    assert run_command("video", source, tmp_path / "out.mp4", "--encoder", encoder) == 0
    before, after = (
        read_video_frames(path)[0].side_data for path in (source, tmp_path / "out.mp4")
    )
    for key in (Type.MASTERING_DISPLAY_METADATA, Type.CONTENT_LIGHT_LEVEL):
        assert bytes(after[key]) == bytes(before[key])


@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_interlacing_keeps_its_field_order_and_separate_chroma(field_order, tmp_path, capsys):
    with av.open(str(tmp_path / "in.ts"), "w") as container:
        stream = container.add_stream("libx264", 25, {"x264-params": "interlaced=1", "qp": "1"})
        stream.cctx.width, stream.cctx.height = 64, 48
        frame, graph = av.VideoFrame.solid(64, 48, "gray"), av.filter.Graph()
        chroma = np.frombuffer(memoryview(frame.planes[1]), np.uint8).reshape(24, -1)
        chroma[::2], chroma[1::2], frame.time_base = 110, 150, Fraction(1, 25)
        nodes = graph.add_buffer(template=frame), graph.add("setfield", field_order)
        graph.link_nodes(*nodes, graph.add("buffersink")).configure()
        for frame.pts in range(20):
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode(None))
    assert (
        run_command("video", container.name, tmp_path / "out.ts", "--strength", 0, "--crf", 1) == 0
    )
    with av.open(container.name) as before, av.open(str(tmp_path / "out.ts")) as after:
        assert after.streams.video[0].cctx.field_order == before.streams.video[0].cctx.field_order
        result = next(after.decode(video=0))
    assert result.interlaced_frame
    assert list(result.to_ndarray()[48, ::32]) == pytest.approx([110, 150], abs=2)
    assert run_command("video", container.name, tmp_path / "out.webm") == 0
    assert "interlacing" in capsys.readouterr().err


def insert_track_box(path, payload):
    """Append a box to the first track of the MP4 file `path`, whose `moov` box comes last."""
    data, box = bytearray(path.read_bytes()), struct.pack(">I", len(payload) + 4) + payload
    movie_offset = data.rindex(b"moov") - 4
    for offset in (movie_offset, data.index(b"trak", movie_offset) - 4):
        (size,) = struct.unpack_from(">I", data, offset)
        struct.pack_into(">I", data, offset, size + len(box))
    path.write_bytes(data[: offset + size] + box + data[offset + size :])


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_spherical_projection_is_preserved_or_named(codec, pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mp4", pan[:3], codec)
    keys = "Spherical>true", "Stitched>true", "StitchingSoftware>", "ProjectionType>equirectangular"
    xml = "".join(f"<GSpherical:{key}</GSpherical:{key.partition('>')[0]}>" for key in keys)
    insert_track_box(
        source, b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml.encode()
    )
    for name in ("out.mp4", "out.mkv"):
        assert run_command("video", source, tmp_path / name) == 0
        assert [
            Type.SPHERICAL in frame.side_data for frame in read_video_frames(tmp_path / name)
        ] == [True] * 3
    assert run_command("video", source, tmp_path / "both.mp4", "--side-by-side") == 0
    assert "spherical" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("codec", "pixel_format", "expected"),
    [
        ("rawvideo", "nv12", "yuv420p"),
        ("rawvideo", "yuyv422", "yuv422p"),
        ("ffv1", "gray", "yuv420p"),
        ("ffv1", "bgr0", "yuv420p"),
    ],
)
def test_output_has_no_more_chroma_than_players_need(codec, pixel_format, expected, tmp_path):
    frames = [np.full((48, 64, 3), 200, np.uint8)] * 2
    source = write_video(
        tmp_path / "in.mkv", frames, codec, pixel_format, full_range=pixel_format == "gray"
    )
    assert run_command("video", source, tmp_path / "out.mp4", "--strength", 0) == 0
    frame = read_video_frames(tmp_path / "out.mp4")[0]
    assert frame.format.name.replace("yuvj", "yuv") == expected
    assert frame.to_ndarray(format="rgb24").mean() == pytest.approx(200, abs=2)


def test_reduced_bit_depth_is_reported(pan, tmp_path, capsys):
    source = write_video(tmp_path / "in.mp4", pan[:2], pixel_format="yuv420p10le")
    assert run_command("video", source, tmp_path / "out.mp4", "--encoder", "mpeg2video") == 0
    assert "10-bit depth" in capsys.readouterr().err
    assert len(read_video_frames(tmp_path / "out.mp4")) == 2


def test_preset_reaches_the_encoder(pan, tmp_path):
    source = write_video(tmp_path / "in.mp4", pan[:2])
    assert (
        run_command("video", source, tmp_path / "out.mp4", "--preset", "slower", "--crf", 23) == 0
    )
    content = (tmp_path / "out.mp4").read_bytes()  # x264 stores its parameters as text
    assert b"subme=9" in content
    assert b"crf=23.0" in content


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("h264_nvenc", {"rc": "vbr", "cq": "24"}),
        ("hevc_qsv", {"global_quality": "24"}),
        ("h264_amf", {"rc": "cqp", "qp_i": "24", "qp_p": "24"}),
        ("h264_v4l2m2m", {"b": "1000000"}),
    ],
)
def test_crf_maps_to_each_hardware_encoder(name, expected):
    if name not in av.codecs_available:
        pytest.skip(f"this build of PyAV has no {name}")
    assert select_quality_options(av.CodecContext.create(name, "w"), 24, 8e6) == expected
