"""The camera pipeline, on plain objects in place of ROS messages."""

from types import SimpleNamespace

import numpy as np
import pytest
from cameras import encode_image_fields

from uw_enhance import Enhancer, InputError
from uw_enhance.camera.pipeline import MAP_TOPICS, CameraPipeline
from uw_enhance.media.encodings import SourceFrame
from uw_enhance.media.topics import CAMERA_INFO_TOPIC, OUTPUT_TOPIC_TYPES
from uw_enhance.options import PipelineOptions


def build_message(type_name, **fields):
    return SimpleNamespace(type_name=type_name, **fields)


def build_image(rgb, sec=1_790_000_000, nanosec=123_456_789):
    header = SimpleNamespace(stamp=SimpleNamespace(sec=sec, nanosec=nanosec), frame_id="bow")
    return SimpleNamespace(header=header, **vars(encode_image_fields(rgb, "rgb8")))


def test_each_topic_gets_a_message_of_its_type(lite, scene):
    pipeline = CameraPipeline(lite.stream(), PipelineOptions(), build_message)
    image = build_image(scene)
    info = build_message(OUTPUT_TOPIC_TYPES[CAMERA_INFO_TOPIC], header=image.header)
    assert pipeline.process_info(info) == []
    outputs = dict(pipeline.process_frame(SourceFrame(image), list(OUTPUT_TOPIC_TYPES)))
    assert {topic: output.type_name for topic, output in outputs.items()} == OUTPUT_TOPIC_TYPES
    assert np.array_equal(outputs["enhanced/image"].data, lite(scene).image.ravel())


def test_camera_info_alone_does_not_decode_the_frame(lite, scene):
    pipeline = CameraPipeline(lite.stream(), PipelineOptions(), build_message)
    image = build_image(scene)
    image.encoding, info = "unknown", SimpleNamespace(header=image.header)
    assert list(pipeline.process_frame(SourceFrame(image), [CAMERA_INFO_TOPIC])) == []
    assert pipeline.process_info(info) == [(CAMERA_INFO_TOPIC, info)]
    with pytest.raises(InputError, match="unknown"):
        list(pipeline.process_frame(SourceFrame(image), ["enhanced/image"]))


def test_estimated_from_keeps_nanosecond_precision(lite, scene):
    pipeline = CameraPipeline(lite.stream(estimate_every=5), PipelineOptions(), build_message)
    images = [build_image(scene, nanosec=1 + index * 33_333_333) for index in range(3)]
    for image in images:
        ((_, output),) = pipeline.process_frame(SourceFrame(image), ["enhanced/transmission"])
        assert (output.header, output.estimated_from) == (image.header, images[0].header.stamp)


def test_inference_error_propagates_unless_handled(scene):
    enhancer, errors, image = Enhancer("lite", "cpu"), [], build_image(scene)
    enhancer.backend.predict = lambda thumbnail: 1 / 0
    pipeline = CameraPipeline(enhancer.stream(), PipelineOptions(), build_message)
    with pytest.raises(ZeroDivisionError):
        list(pipeline.process_frame(SourceFrame(image), ["enhanced/image"]))
    pipeline.on_inference_error = errors.append
    ((topic, frame),) = pipeline.process_frame(SourceFrame(image), [*MAP_TOPICS, "enhanced/frame"])
    assert (topic, frame.enhanced) == ("enhanced/frame", False)
    assert np.array_equal(frame.image.data, image.data)
    assert len(errors) == pipeline.failure_count == 1
