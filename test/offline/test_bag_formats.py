import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import Writer
from recordings import get_frame_stamp_ns, read_topic, run_command, write_bag
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from uw_enhance.media.bags.reader import BagReader

CAMERA_TOPIC, ENHANCED_TOPIC = "/front/image_raw", "/front/enhanced/image"
SYSTEM_PYTHON = "/usr/bin/python3"  # Debian's python3-rosbag installs into it


@pytest.mark.parametrize("has_metadata", [True, False])
def test_backup_copy_is_named_and_not_read(has_metadata, pan, tmp_path, capsys):
    source = write_bag(tmp_path / "in", pan[:3])
    shutil.copy(source / "in.mcap", source / "in backup.mcap")
    if not has_metadata:
        (source / "metadata.yaml").unlink()
    assert run_command("bag", source, tmp_path / "out") == 0
    assert "in backup.mcap" in capsys.readouterr().err
    assert len(read_topic(tmp_path / "out", CAMERA_TOPIC)) == 3


@pytest.mark.parametrize(
    ("has_metadata", "leftover"), [(True, "in.mcap"), (False, "in.mcap"), (False, "in.mcap.zstd")]
)
def test_incomplete_leftover_loses_to_the_intact_file(has_metadata, leftover, pan, tmp_path):
    source = write_bag(tmp_path / "in", pan[:6], compression="FILE")
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    (source / "in.mcap").write_bytes(
        decompressor.decompress((source / "in.mcap.zstd").read_bytes())
    )
    content = (source / leftover).read_bytes()
    (source / leftover).write_bytes(content[: len(content) // 2])
    if not has_metadata:
        (source / "metadata.yaml").unlink()
    assert run_command("bag", source, tmp_path / "out") == 0
    assert len(read_topic(tmp_path / "out", ENHANCED_TOPIC)) == 6


@pytest.mark.parametrize(
    ("storage", "version", "old", "new"),
    [("MCAP", 9, "best_effort", "reliable"), ("SQLITE3", 8, "reliability: 2", "reliability: 1")],
)
def test_qos_in_metadata_overrides_the_storage_file(storage, version, old, new, pan, tmp_path):
    yaml_path = write_bag(tmp_path / "in", pan[:2], storage, version) / "metadata.yaml"
    yaml_path.write_text(yaml_path.read_text().replace(old, new))
    assert run_command("bag", yaml_path, tmp_path / "out") == 0
    for path in (tmp_path / "out", next(tmp_path.glob("out/out_0.*"))):
        with rosbag2.Reader(path) as reader:
            profiles = [item.ext.offered_qos_profiles[0] for item in reader.connections]
        assert {profile.reliability.name for profile in profiles} == {"RELIABLE"}


@pytest.mark.parametrize("compression", ["LZ4", "BZ2"])
def test_ros1_reads_the_compressed_output(compression, pan, tmp_path):
    if subprocess.run([SYSTEM_PYTHON, "-c", "import rosbag, roslz4"], env={}).returncode:
        pytest.skip("needs Debian's python3-rosbag and python3-roslz4")
    source = write_bag(tmp_path / "in.bag", pan * 2, "ROS1", compression=compression)
    assert run_command("bag", source, tmp_path / "out.bag", "--maps") == 0
    program = (
        "import rosbag, sys\n"
        "bag = rosbag.Bag(sys.argv[1])\n"
        "images = [item for topic, item, _ in bag.read_messages() if topic == sys.argv[2]]\n"
        "print(bag.get_compression_info().compression, len(images), sum(images[-1].data))"
    )
    command = [SYSTEM_PYTHON, "-c", program, tmp_path / "out.bag", ENHANCED_TOPIC]
    expected_sum = read_topic(tmp_path / "out.bag", ENHANCED_TOPIC)[-1].data.sum()
    output = subprocess.check_output(command, env={}, text=True)
    assert output.split() == [compression.lower(), "24", str(expected_sum)]


@pytest.mark.parametrize("name", ["out.mcap", "out.db3"])
def test_single_file_has_no_message_compression(name, pan, tmp_path):
    source = write_bag(tmp_path / "in", pan[:2], "SQLITE3", 8, "MESSAGE")
    assert run_command("bag", source, tmp_path / name) == 0
    assert np.array_equal(read_topic(tmp_path / name, CAMERA_TOPIC)[1].data, pan[1].ravel())
    assert len(read_topic(tmp_path / name, ENHANCED_TOPIC)) == 2


def test_mcap_gets_the_definitions_that_a_db3_lacks(pan, tmp_path, capsys):
    source = write_bag(tmp_path / "in", pan[:2], "SQLITE3", 8)
    with closing(sqlite3.connect(source / "in.db3")) as database:
        database.executescript("DELETE FROM message_definitions")
    assert run_command("bag", source, tmp_path / "out.mcap") == 0
    assert "definition of rov/msg/Pressure" in capsys.readouterr().err
    with (tmp_path / "out.mcap").open("rb") as file:
        schemas = {item.name: item for item in make_reader(file).get_summary().schemas.values()}
    assert {name for name, item in schemas.items() if not item.data} == {"rov/msg/Pressure"}
    assert schemas["sensor_msgs/msg/Image"].encoding == "ros2msg"
    assert b"MSG: std_msgs/Header" in schemas["sensor_msgs/msg/Image"].data


def test_ros1_mcap_is_enhanced_and_keeps_its_profile(pan, lite, tmp_path, capsys):
    with rosbag1.Reader(write_bag(tmp_path / "in.bag", pan[:2], "ROS1")) as reader:
        writer, channels = Writer(str(tmp_path / "in.mcap")), {}
        writer.start("ros1")
        for item in reader.connections:
            name, definition = item.msgtype.replace("/msg", ""), item.msgdef.data.encode()
            schema_id = writer.register_schema(name, "ros1msg", definition)
            channels[item.id] = writer.register_channel(
                item.topic, "ros1", schema_id, {"md5sum": item.digest}
            )
        for item, time_ns, data in reader.messages():
            writer.add_message(channels[item.id], time_ns, data, time_ns)
        writer.finish()
    assert run_command("bag", tmp_path / "in.mcap", tmp_path / "out.mcap", "--maps") == 0
    with (tmp_path / "out.mcap").open("rb") as file:
        reader = make_reader(file)
        summary, (_, _, message) = reader.get_summary(), next(reader.iter_messages(ENHANCED_TOPIC))
        assert reader.get_header().profile == "ros1"
    assert {(item.encoding, item.name.count("/")) for item in summary.schemas.values()} == {
        ("ros1msg", 1)
    }
    assert {len(item.metadata["md5sum"]) for item in summary.channels.values()} == {32}
    image = get_typestore(Stores.ROS1_NOETIC).deserialize_ros1(
        message.data, "sensor_msgs/msg/Image"
    )
    assert np.array_equal(image.data, lite(pan[0]).image.ravel())
    assert run_command("bag", tmp_path / "in.mcap", tmp_path / "out.db3") == 1
    assert "needs a .mcap output" in capsys.readouterr().err


def read_frame_indices(path, topic):
    with AnyReader([path]) as reader:
        times_ns = [time_ns for item, time_ns, _ in reader.messages() if item.topic == topic]
    return [round((time_ns - get_frame_stamp_ns(0)) / 33_333_333) for time_ns in times_ns]


@pytest.mark.parametrize("layout", ["MCAP", "SQLITE3", "ROS1", "split"])
def test_start_and_end_select_messages_and_keep_latched_state(layout, pan, tmp_path):
    suffix = ".bag" if layout == "ROS1" else ""
    source, output = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    if layout == "split":
        source.mkdir()
        for index in range(4):
            part = write_bag(tmp_path / f"in_{index}", pan[:3], "SQLITE3", first_index=3 * index)
            shutil.move(next(part.glob("*.db3")), source)
    else:
        write_bag(source, pan, layout)
    assert run_command("bag", source, output, "--start", 0.12, "--end", 0.25) == 0
    assert read_frame_indices(output, ENHANCED_TOPIC) == [4, 5, 6, 7]
    assert [message.bar for message in read_topic(output, "/pressure")] == [3, 4, 5, 6, 7]
    assert read_frame_indices(output, "/pressure")[0] == 4


@pytest.mark.parametrize("flags", [["--start=5"], ["--topics=/depth/image_raw"]])
def test_run_that_enhances_no_frame_fails(flags, pan, tmp_path):
    assert run_command("bag", write_bag(tmp_path / "in", pan[:2]), tmp_path / "out", *flags) == 1
    assert not (tmp_path / "out").exists()


def test_bag_without_a_camera_fails(pan, tmp_path, capsys):
    source = write_bag(tmp_path / "in", pan[:2], "SQLITE3") / "in.db3"
    with closing(sqlite3.connect(source)) as database:
        query = "SELECT id FROM topics WHERE type LIKE '%Image'"
        database.executescript(f"DELETE FROM messages WHERE topic_id IN ({query})")
    assert run_command("bag", source, tmp_path / "out") == 1
    assert "no camera frames" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  version:", "\tversion:", "is not valid YAML at line"),
        (" type:", " kind:", "lacks the key 'type'"),
    ],
)
def test_malformed_metadata_is_named_and_never_guessed(old, new, cause, pan, tmp_path, capsys):
    yaml_path = write_bag(tmp_path / "in", pan[:2]) / "metadata.yaml"
    yaml_path.write_text(yaml_path.read_text().replace(old, new))
    assert run_command("bag", yaml_path, tmp_path / "a") == 0
    assert cause in capsys.readouterr().err
    shutil.move(write_bag(tmp_path / "other", pan[:1]) / "other.mcap", tmp_path / "in")
    assert run_command("bag", yaml_path, tmp_path / "b") == 1
    assert "which of in.mcap, other.mcap to read is unknown" in capsys.readouterr().err


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_only_large_messages_share_the_memory_of_their_chunk(storage, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (2, 480, 640, 3), "u1")
    source = write_bag(tmp_path / "in", frames)
    bag = BagReader(source, pytest.fail)
    with bag.open_file(bag.files[0]) as reader:
        messages = reader.read_messages()
        shared_topics = {item.topic.name for item in messages if type(item.data) is memoryview}
    assert shared_topics == {CAMERA_TOPIC}
    assert run_command("bag", source, tmp_path / "out", "--storage", storage, "--strength", 0) == 0
    for topic in (CAMERA_TOPIC, ENHANCED_TOPIC):
        images = read_topic(tmp_path / "out", topic)
        assert [bytes(image.data) for image in images] == [frame.tobytes() for frame in frames]
