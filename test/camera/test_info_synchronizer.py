from types import SimpleNamespace

import pytest

from uw_enhance.camera.info_synchronizer import CameraInfoSynchronizer


@pytest.mark.parametrize(
    ("events", "expected_sources"),
    [
        ("i1 f1 i2 f2", [1, 2]),
        ("f1 i1 f2 i2", [1, 2]),
        ("i1 i2 i3 f3", [3]),  # frames 1 and 2 were dropped
        ("i0 f1 f2 f3", [0, 0, 0]),  # camera_info is published once
        ("f1 f2 i0 f3", [0, 0, 0]),
        ("i0 f0 f1 f2 f3 f4 i5 f5 f6 f7", [0, 0, 0, 0, 0, 5, 5, 5]),  # with every fifth frame
        ("f0 i0 f1 f2 f3 f4 f5 i5 f6 f7", [0, 0, 0, 0, 0, 0, 5, 5]),
        ("f1 i1 f2 i2 f3 f4 i4 f5 i5", [1, 2, 2, 2, 4]),  # one is lost
    ],
)
def test_each_frame_gets_one_camera_info(events, expected_sources):
    """An event is `i` for a camera_info or `f` for a frame, followed by its stamp."""
    synchronizer, published = CameraInfoSynchronizer(), []
    for event_type, stamp in events.split():
        message = SimpleNamespace(header=SimpleNamespace(stamp=int(stamp)))
        if event_type == "f":
            published += synchronizer.match_frame(message.header)
        else:
            message.source = int(stamp)
            published += synchronizer.match_info(message)
    frame_stamps = [int(event[1]) for event in events.split() if event[0] == "f"]
    assert [info.header.stamp for info in published] == frame_stamps
    assert [info.source for info in published] == expected_sources
