import shutil
import tracemalloc

import cv2
import numpy as np
import pytest
from recordings import write_bag

from uw_enhance import InputError
from uw_enhance.media.bags.mcap_file import McapReader
from uw_enhance.media.bags.ros1_file import Ros1Reader
from uw_enhance.media.bags.sqlite_file import SqliteReader
from uw_enhance.media.frame_sampler import FrameSampler

CAMERA_TOPIC = "/front/image_raw"
EXPECTED_SEGMENTS = [[0, 1], [4, 5], [8, 9]]  # three segments of two, from twelve frames


def generate_frames(count):
    """Return 160×120 frames whose pixel values are their indices."""
    return [np.full((120, 160, 3), index, np.uint8) for index in range(count)]


def read_segments(sampler):
    """Return the frame indices of each segment."""
    segments = {}
    for frame in sampler:
        segments.setdefault(frame.segment_index, []).append(int(frame.rgb[0, 0, 0]))
    return list(segments.values())


def clear_storage_identifier(path):
    lines = (path / "metadata.yaml").read_text().splitlines()
    (index,) = [index for index, line in enumerate(lines) if "storage_identifier" in line]
    lines[index] = lines[index].partition(":")[0] + ": ''"
    (path / "metadata.yaml").write_text("\n".join(lines))
    return path


def remove_metadata(path):
    (path / "metadata.yaml").unlink()
    return path


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(clear_storage_identifier, id="reindexed"),
        pytest.param(remove_metadata, id="no metadata"),
        pytest.param(lambda path: path.rename(path.with_suffix(".bag")), id="dive.bag directory"),
        pytest.param(lambda path: path / "metadata.yaml", id="metadata path"),
        pytest.param(lambda path: next(path.glob("dive*")), id="single file"),
    ],
)
def test_sampler_accepts_every_bag_layout(storage, transform, tmp_path):
    path = transform(write_bag(tmp_path / "dive", generate_frames(12), storage))
    sampler = FrameSampler(path, 3, 2, CAMERA_TOPIC)
    assert read_segments(sampler) == EXPECTED_SEGMENTS
    assert (sampler.frame_count, sampler.errors) == (12, [])


@pytest.mark.parametrize("compression", ["FILE", "MESSAGE", "STORAGE"])
def test_sampler_reads_compressed_bags(compression, tmp_path):
    path = write_bag(tmp_path / "dive", generate_frames(12), compression=compression)
    assert read_segments(FrameSampler(path, 3, 2, CAMERA_TOPIC)) == EXPECTED_SEGMENTS


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_segments_span_split_files_and_skip_an_unreadable_file(storage, tmp_path):
    (tmp_path / "dive").mkdir()
    for index, frame in enumerate(generate_frames(12)):
        part = write_bag(tmp_path / f"part_{index}", [frame], storage, first_index=index)
        shutil.move(next(part.glob("part*")), tmp_path / "dive")
    next(tmp_path.glob("dive/part_6.*")).write_text("not a storage file")
    sampler = FrameSampler(tmp_path / "dive", 3, 2, CAMERA_TOPIC)
    assert read_segments(sampler) == EXPECTED_SEGMENTS
    assert ["part_6" in error for error in sampler.errors] == [True]


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_truncated_bag_is_sampled_and_reported_once(storage, tmp_path):
    path = remove_metadata(write_bag(tmp_path / "dive", generate_frames(40), storage))
    (file,) = path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    sampler = FrameSampler(path, 2, 3, CAMERA_TOPIC)
    assert read_segments(sampler) == [[0, 1, 2], [15, 16, 17]]
    assert 28 <= sampler.frame_count <= 30
    assert ["truncated" in error for error in sampler.errors] == [True]


@pytest.mark.parametrize(
    ("storage", "reader_type"),
    [("MCAP", McapReader), ("SQLITE3", SqliteReader), ("ROS1", Ros1Reader)],
)
def test_sampler_seeks_in_an_indexed_bag(storage, reader_type, tmp_path, monkeypatch):
    name = "dive.bag" if storage == "ROS1" else "dive"
    path = write_bag(tmp_path / name, generate_frames(240), storage)
    read_messages, times_ns = reader_type.read_messages, []

    def record_messages(*arguments):
        for message in read_messages(*arguments):
            times_ns.append(message.time_ns)
            yield message

    monkeypatch.setattr(reader_type, "read_messages", record_messages)
    assert read_segments(FrameSampler(path, 2, 2, CAMERA_TOPIC)) == [[0, 1], [120, 121]]
    assert len(times_ns) < 30  # an MCAP chunk has 17 frames


def test_memory_is_bounded_without_an_index(tmp_path):
    (file,) = write_bag(tmp_path / "dive", generate_frames(250) * 2).glob("*.mcap")
    file.write_bytes(file.read_bytes()[:-100])  # removes the footer, which locates the index
    read_segments(FrameSampler(file, 1, 1, CAMERA_TOPIC))  # builds the cached type store
    tracemalloc.start()
    try:
        assert read_segments(FrameSampler(file, 2, 2, CAMERA_TOPIC)) == [[0, 1], [0, 1]]
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 3
    finally:
        tracemalloc.stop()


def test_topic_selection_excludes_depth(tmp_path):
    path = write_bag(tmp_path / "dive", generate_frames(2))
    for topic in (None, "/depth/image_raw"):
        with pytest.raises(InputError, match=f"--topic: /aft/color/compressed, {CAMERA_TOPIC}$"):
            list(FrameSampler(path, 1, 1, topic))
    sampler = FrameSampler(path, 1, 2, "front/image_raw/")
    assert (read_segments(sampler), sampler.topic) == ([[0, 1]], CAMERA_TOPIC)


def test_bit_depth_applies_to_image_directories(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((8, 8, 3), 4095, np.uint16))
    assert read_segments(FrameSampler(tmp_path, 1, 1, bit_depth=12)) == [[255]]
    assert read_segments(FrameSampler(tmp_path, 1, 1, bit_depth=0)) == [[255]]
    assert read_segments(FrameSampler(tmp_path, 1, 1, bit_depth=16)) == [[16]]
