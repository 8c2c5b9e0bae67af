import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from functools import partial

import cv2
import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import Writer
from recordings import (
    get_frame_stamp_ns,
    read_topic,
    run_command,
    write_bag,
)
from rosbags import rosbag2
from rosbags.highlevel import AnyReader
from ruamel.yaml import YAML

from uw_enhance.media.bags.discovery import parse_metadata
from uw_enhance.media.bags.reader import BagReader
from uw_enhance.quality.metrics import compute_psnr

ENHANCED_TOPIC = "/front/enhanced/image"


run_bag_command = partial(run_command, "bag")


def read_original_messages(path):
    with AnyReader([path]) as reader:
        return [
            (
                connection.topic,
                connection.msgtype,
                connection.msgdef,
                connection.ext,
                time,
                bytes(data),
            )
            for connection, time, data in reader.messages()
            if "/enhanced/" not in connection.topic
        ]


def read_metadata(path):
    return YAML(typ="safe").load(path / "metadata.yaml")["rosbag2_bagfile_information"]


def read_topic_names(path):
    with AnyReader([path]) as reader:
        return set(reader.topics)


@pytest.mark.parametrize(
    ("storage", "version", "compression"),
    [
        ("MCAP", 9, "NONE"),
        ("MCAP", 8, "STORAGE"),
        ("MCAP", 9, "FILE"),
        ("SQLITE3", 9, "NONE"),
        ("SQLITE3", 8, "MESSAGE"),
        ("SQLITE3", 8, "FILE"),
        ("ROS1", 0, "NONE"),
    ],
)
def test_bag_is_copied_losslessly_with_enhanced_topics(
    storage, version, compression, pan, lite, tmp_path
):
    suffix = ".bag" if storage == "ROS1" else ""
    source = write_bag(tmp_path / f"in{suffix}", pan, storage, version, compression)
    output = tmp_path / f"out{suffix}"
    assert run_bag_command(source, output, "--maps") == 0
    assert read_original_messages(output) == read_original_messages(source)
    assert read_topic_names(output) - read_topic_names(source) == {
        *(
            f"/front/enhanced/{name}"
            for name in ("image", "camera_info", "transmission", "background_light")
        ),
        *(
            f"/aft/color/enhanced/{name}"
            for name in ("image/compressed", "transmission", "background_light")
        ),
    }
    stream, raw = lite.stream(), read_topic(source, "/front/image_raw")
    names = "image", "camera_info", "transmission"
    outputs = [read_topic(output, f"/front/enhanced/{name}") for name in names]
    for rgb, camera, image, info, transmission in zip(pan, raw, *outputs, strict=True):
        expected = stream(rgb, camera.header.stamp.nanosec / 1e9)  # all within one second
        assert np.array_equal(image.data, expected.image.ravel())
        assert np.array_equal(transmission.map.data.view("f"), expected.transmission.ravel())
        assert transmission.estimated_from.nanosec == expected.estimated_from_ns
        for stamp in (image.header.stamp, info.header.stamp):
            assert vars(stamp) == vars(camera.header.stamp)
    jpeg = read_topic(output, "/aft/color/enhanced/image/compressed")[0]
    assert (
        compute_psnr(cv2.imdecode(jpeg.data, cv2.IMREAD_COLOR)[..., ::-1], lite(pan[0]).image) > 20
    )
    if storage != "ROS1":
        for key in ("version", "storage_identifier", "compression_format", "starting_time"):
            assert read_metadata(output)[key] == read_metadata(source)[key]
        assert (
            read_metadata(output)["compression_mode"].lower()
            == read_metadata(source)["compression_mode"]
        )


def test_replace_topics_and_format_flags_select_the_output(pan, lite, tmp_path):
    source = write_bag(tmp_path / "in", pan, "SQLITE3")
    assert (
        run_bag_command(source, tmp_path / "a.mcap", "--replace", "--topics", "front/image_raw")
        == 0
    )
    assert read_topic_names(tmp_path / "a.mcap") == read_topic_names(source)
    first = read_topic(tmp_path / "a.mcap", "/front/image_raw")[0]
    assert np.array_equal(first.data, lite(pan[0]).image.ravel())
    assert (
        run_bag_command(source, tmp_path / "b", "--image-format", "raw", "--storage", "mcap") == 0
    )
    assert len(read_topic(tmp_path / "b", "/aft/color/enhanced/image")) == len(pan)
    assert run_bag_command(source, tmp_path / "c", "--topics", "/typo") == 1
    assert (
        run_bag_command(tmp_path / "b", tmp_path / "d") == 1
    )  # it has the enhanced topics already


def test_humble_bag_keeps_its_metadata_version(pan, tmp_path):
    source = write_bag(tmp_path / "in", pan, "SQLITE3", 8)
    with closing(sqlite3.connect(source / "in.db3")) as database:
        database.executescript(
            "DROP TABLE message_definitions; DELETE FROM metadata;"
            "UPDATE schema SET schema_version = 3;"
            "ALTER TABLE topics DROP COLUMN type_description_hash;"
        )
    text = (source / "metadata.yaml").read_text()
    (source / "metadata.yaml").write_text(text.replace("version: 8", "version: 5"))
    assert run_bag_command(source, tmp_path / "out") == 0
    written = read_metadata(tmp_path / "out")
    assert written["version"] == 5
    for topic in written["topics_with_message_count"]:
        assert "reliability: 2" in topic["topic_metadata"]["offered_qos_profiles"]
    assert len(read_topic(tmp_path / "out", ENHANCED_TOPIC)) == len(pan)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_split_bag_without_metadata_is_read_in_order(storage, pan, tmp_path):
    (tmp_path / "in").mkdir()
    for index, frame in enumerate(pan):
        part = write_bag(tmp_path / f"dive_{index}", [frame], storage, first_index=index)
        shutil.move(next(part.glob("dive*")), tmp_path / "in")
    assert run_bag_command(tmp_path / "in", tmp_path / "out") == 0
    stamps = [image.header.stamp for image in read_topic(tmp_path / "out", ENHANCED_TOPIC)]
    assert [stamp.sec * 10**9 + stamp.nanosec for stamp in stamps] == [
        get_frame_stamp_ns(i) for i in range(12)
    ]
    metadata = read_metadata(tmp_path / "out")
    assert (metadata["version"], len(metadata["files"])) == (9, 12)
    last_file = BagReader(tmp_path / "out" / metadata["relative_file_paths"][-1], pytest.fail)
    with last_file.open_file(last_file.path) as reader:  # listing every split would be quadratic
        assert parse_metadata(reader.embedded_metadata)["files"] == metadata["files"][-1:]


def test_mcap_specific_records_are_preserved(pan, tmp_path):
    with (write_bag(tmp_path / "in", pan[:2]) / "in.mcap").open("rb") as file:
        schema, channel, message = next(make_reader(file).iter_messages(["/front/image_raw"]))
    writer = Writer(str(tmp_path / "single.mcap"))
    writer.start("ros2")
    schema_id = writer.register_schema(schema.name, schema.encoding, schema.data)
    writer.add_message(
        writer.register_channel(channel.topic, "cdr", schema_id, {"a": "b"}), 9, message.data, 7, 42
    )
    writer.add_attachment(1, 2, "calibration.yaml", "text/yaml", b"fx: 1")
    writer.add_metadata("dive", {"site": "harbour"})
    writer.finish()
    assert run_bag_command(tmp_path / "single.mcap", tmp_path / "out.mcap") == 0
    with (tmp_path / "out.mcap").open("rb") as file:
        reader = make_reader(file)
        _, channel, copy = next(reader.iter_messages(["/front/image_raw"]))
        assert (copy.log_time, copy.publish_time, copy.sequence, channel.metadata) == (
            9,
            7,
            42,
            {"a": "b"},
        )
        assert [record.data for record in reader.iter_attachments()] == [b"fx: 1"]
        assert [record.metadata for record in reader.iter_metadata()] == [{"site": "harbour"}]


def decompress_prefix(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


def count_complete_mcap_messages(data, offset=8):
    """Count the Message records that end within `data`, by the MCAP specification's layout."""
    count = 0
    while offset + 9 <= len(data):
        opcode, length = struct.unpack_from("<BQ", data, offset)
        body, offset = data[offset + 9 : offset + 9 + length], offset + 9 + length
        if opcode == 5 and len(body) == length:
            count += 1
        elif opcode == 6:  # a chunk: 28 bytes of fields, the compression name, a length, records
            (name_length,) = struct.unpack_from("<I", body, 28)
            records = body[40 + name_length :]
            records = decompress_prefix(records) if name_length else records
            count += count_complete_mcap_messages(records, 0)
    return count


def read_varint(data, offset):
    """Return the value of the SQLite varint at `offset`, and the offset after it."""
    value = 0
    while True:
        value, offset = value << 7 | data[offset] & 0x7F, offset + 1
        if data[offset - 1] < 0x80:
            return value, offset


def find_sqlite_row_ends(data, page_number, parent_end=0):
    """Yield (row ID, file size needed to read the row) for the table b-tree at `page_number`."""
    (page_size,) = struct.unpack_from(">H", data, 16)
    page = data[(page_number - 1) * page_size :][:page_size]
    page_end, is_leaf = max(parent_end, page_number * page_size), page[0] == 13
    (cell_count,) = struct.unpack_from(">H", page, 3)
    cell_offsets = struct.unpack_from(f">{cell_count}H", page, 8 if is_leaf else 12)
    if not is_leaf:
        for offset in (*cell_offsets, 8):  # the header has the rightmost child
            yield from find_sqlite_row_ends(data, *struct.unpack_from(">I", page, offset), page_end)
        return
    for offset in cell_offsets:
        size, offset = read_varint(page, offset)
        row_id, offset = read_varint(page, offset)
        row_end, max_local, min_local = page_end, page_size - 35, (page_size - 12) * 32 // 255 - 23
        if size > max_local:  # the payload continues in a linked list of overflow pages
            local_size = min_local + (size - min_local) % (page_size - 4)
            local_size = local_size if local_size <= max_local else min_local
            (overflow,) = struct.unpack_from(">I", page, offset + local_size)
            while overflow:
                row_end = max(row_end, overflow * page_size)
                (overflow,) = struct.unpack_from(">I", data, (overflow - 1) * page_size)
        yield row_id, row_end


def find_complete_messages(file, size):
    """Return the indices of the messages that are completely in the first `size` bytes."""
    data = file.read_bytes()
    if file.suffix == ".db3":
        with closing(sqlite3.connect(file)) as database:
            query = "SELECT rootpage FROM sqlite_master WHERE name = 'messages'"
            (root_page,) = database.execute(query).fetchone()
        return [row_id - 1 for row_id, end in find_sqlite_row_ends(data, root_page) if end <= size]
    prefix = decompress_prefix(data[:size]) if file.suffix == ".zstd" else data[:size]
    return range(count_complete_mcap_messages(prefix))


@pytest.mark.parametrize("fraction", [0.5, 0.75, 0.9])
@pytest.mark.parametrize(
    ("storage", "compression"),
    [("MCAP", "NONE"), ("MCAP", "STORAGE"), ("SQLITE3", "NONE"), ("MCAP", "FILE")],
)
def test_truncated_bag_yields_every_complete_message(
    storage, compression, fraction, tmp_path, capsys
):
    # Noise keeps the compressed size of all frames equal. 24 frames fill more than one MCAP chunk.
    frames = np.random.default_rng(0).integers(0, 256, (24, 120, 160, 3), np.uint8)
    source = write_bag(tmp_path / "in", frames, storage, compression=compression)
    messages = read_original_messages(source)
    (source / "metadata.yaml").unlink()
    (file,) = source.iterdir()
    size = int(file.stat().st_size * fraction)
    expected = [messages[index] for index in find_complete_messages(file, size)]
    assert len(messages) * (fraction - 0.25) <= len(expected) < len(messages)
    file.write_bytes(file.read_bytes()[:size])
    assert run_bag_command(source, tmp_path / "out") == 3
    assert "truncated" in capsys.readouterr().err
    assert read_original_messages(tmp_path / "out") == expected


def test_messages_in_a_write_ahead_log_are_recovered(pan, tmp_path):
    source = write_bag(tmp_path / "in", pan[:2], "SQLITE3")
    with closing(sqlite3.connect(source / "in.db3")) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL;"
            "INSERT INTO messages SELECT NULL, topic_id, timestamp + 99, data FROM messages;"
        )
        crashed = shutil.copytree(source, tmp_path / "crashed")
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    assert run_bag_command(crashed, tmp_path / "out") == 0
    assert len(read_topic(tmp_path / "out", ENHANCED_TOPIC)) == 4
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before


@pytest.mark.parametrize("replace", [[], ["--replace"]])
def test_corrupt_frame_is_copied_unmodified(replace, pan, tmp_path, capsys):
    source = write_bag(tmp_path / "in", pan, corrupt_index=3)
    assert run_bag_command(source, tmp_path / "out", *replace) == 3
    assert f"/front/image_raw at {get_frame_stamp_ns(3)}" in capsys.readouterr().err
    assert read_original_messages(tmp_path / "out")[15] == read_original_messages(source)[15]
    with rosbag2.Reader(tmp_path / "out") as reader:
        assert replace or reader.topics[ENHANCED_TOPIC].msgcount == len(pan) - 1


def test_outputs_that_would_lose_data_are_rejected(pan, tmp_path):
    source = write_bag(tmp_path / "in", pan)
    before = read_original_messages(source)
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/thesis.txt").write_text("draft")
    for output in (source, source / "in.mcap", tmp_path, tmp_path / "documents"):
        assert run_bag_command(source, output, "--overwrite") == 1
    assert run_bag_command(source, tmp_path / "out") == 0
    assert run_bag_command(source, tmp_path / "out") == 1
    assert run_bag_command(source, tmp_path / "out", "--overwrite") == 0
    assert read_original_messages(source) == before
    assert (tmp_path / "documents/thesis.txt").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_termination_leaves_no_output(signal_number, pan, tmp_path, wait_until):
    source = write_bag(tmp_path / "in", pan * 100)
    with subprocess.Popen(
        [sys.executable, "-m", "uw_enhance.cli.main", "bag", source, tmp_path / "out"]
    ) as process:
        wait_until(lambda: list(tmp_path.glob(".uw-partial-*/out/*.mcap")))
        process.send_signal(signal_number)
    remaining_names = {path.name for path in tmp_path.iterdir()} - {"in"}
    assert all(name.startswith(".") for name in remaining_names)
    assert signal_number == signal.SIGKILL or not remaining_names
