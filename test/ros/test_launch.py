"""Parameter files and overrides. The launch file is tested wherever `ros2 launch` is installed."""

import subprocess
import sys

import pytest

pytest.importorskip("rclpy")
from ruamel.yaml import YAML

from tools.ros_graph import LAUNCH_COMMAND
from uw_enhance import InputError
from uw_enhance.options import NodeOptions
from uw_enhance.paths import get_bundled_path
from uw_enhance.ros.parameters import describe_ignored_input, parse_overrides

SECTIONS = ["/**", "{ns}/enhance_node", "/**/enhance_node", "/*/enhance_node"]


@pytest.fixture
def launch(empty_harness):
    pytest.importorskip("launch_ros")

    def start_launch(*arguments):
        namespace = f"namespace:={empty_harness.namespace}"
        empty_harness.start_command(*LAUNCH_COMMAND, namespace, *arguments)
        return empty_harness

    return start_launch


def write_parameters(path, sections, namespace=""):
    values = "{strength: 0.25, smoothing_s: 3, use_sim_time: false, model: lite}"
    path.write_text("".join(f"{name}:\n  ros__parameters: {values}\n" for name in sections))
    path.write_text(path.read_text().replace("{ns}", namespace))
    return path


@pytest.mark.parametrize(
    ("text", "is_applied"),
    [
        *((f"{name}: {{ros__parameters: {{a: 1}}}}", True) for name in SECTIONS),
        ("/**:\n  ros__parameters:\n    a: 1\t# PyYAML rejects the tab", True),
        ("front: {enhance_node: {ros__parameters: {a: 1}}}", True),
        ("enhance_node: {ros__parameters: {a: 1}}", False),
        ("/front: {ros__parameters: {a: 1}}", False),
        ("/*: {ros__parameters: {a: 1}}", False),
        ("/**: {ros__parameters: {}}", False),
        ("# a comment", False),
    ],
)
def test_file_that_sets_nothing_is_reported(text, is_applied, tmp_path):
    (path := tmp_path / "p.yaml").write_text(text.replace("{ns}", "/front"))
    warnings = describe_ignored_input({}, ["--params-file", str(path)], "/front/enhance_node")
    assert ["sets no parameter" in warning for warning in warnings] == [True] * (not is_applied)


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("strength=1", 1.0),
        ("strength=5e-1", 0.5),
        ("jpeg_quality=080", 80),
        ("model=007", "007"),
        ("autostart=False", False),
        ("use_sim_time=true", True),
        ("cameras=[left, 2]", ["left", "2"]),
        ("cameras=left,right", ["left", "right"]),
        ("cameras=['']", [""]),
    ],
)
def test_override_gets_the_type_of_its_parameter(assignment, value):
    (parameter,) = parse_overrides(["enhance_node", "--override", assignment])
    assert (parameter.value, type(parameter.value)) == (value, type(value))


@pytest.mark.parametrize("assignment", ["strength=0,5", "autostart=2", "cameras=[a", "strenght=1"])
def test_invalid_override_is_rejected(assignment):
    with pytest.raises(InputError, match=assignment.partition("=")[0]):
        parse_overrides(["--override", assignment])


def test_node_applies_overrides_last_and_reports_ignored_input(empty_harness, tmp_path):
    harness = empty_harness
    paths = (
        write_parameters(tmp_path / "all.yaml", SECTIONS, harness.namespace),
        write_parameters(tmp_path / "root.yaml", ["enhance_node"]),
    )
    flags = [part for path in paths for part in ("--params-file", str(path))]
    overrides = "--override", "strength=0.5", "--override", "use_sim_time=true"
    harness.start_process(*flags, "--", *overrides, STRENGTH=1, gamma=2, autostart="false")
    assert harness.get_parameters("strength", "use_sim_time", "smoothing_s") == [0.5, True, 3.0]
    warnings = [line.partition("]: ")[2] for line in harness.read_log().splitlines()]
    assert [warning.partition(": put")[0] for warning in warnings] == [
        "unknown parameter 'STRENGTH': did you mean 'strength'?",
        "unknown parameter 'gamma'",
        f"{paths[1]} sets no parameter of this node",
    ]


def test_launch_file_imports_only_the_standard_library_from_this_package():
    program = "import sys, uw_enhance.options, uw_enhance.paths; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_rviz_configuration_subscribes_only_to_the_preview():
    configuration = YAML(typ="safe").load(get_bundled_path("config/enhance.rviz"))
    displays = configuration["Visualization Manager"]["Displays"]
    enabled = [display["Topic"]["Value"] for display in displays if display["Enabled"]]
    assert enabled == ["enhanced/preview/compressed"]


def test_every_parameter_is_a_launch_argument(launch):
    harness = launch("--show-args")
    assert harness.process.wait(60) == 0
    for name in (*NodeOptions.get_specs(), "use_sim_time", "image_topic"):
        assert f"'{name}':" in harness.read_log()


def test_launch_arguments_override_the_file(launch, empty_harness, scene, tmp_path):
    path = write_parameters(tmp_path / "p.yaml", SECTIONS, empty_harness.namespace)
    arguments = "strength:=0.5 use_sim_time:=true model:=mtur image_topic:=bow/color strenght:=1"
    harness = launch(f"params_file:={path}", *arguments.split())
    camera, maps = harness.create_publisher("bow/color"), harness.subscribe("enhanced/transmission")
    assert harness.publish_and_wait(camera, harness.build_image(scene), maps)[0].model == "mtur"
    assert harness.get_parameters("strength", "use_sim_time", "smoothing_s") == [0.5, True, 3.0]
    for text in ("did you mean 'strength'", "loading model mtur", "320×240 rgb8"):
        harness.wait_until(lambda: text in harness.read_log())  # noqa: B023


def test_launch_finds_bundled_parameter_file(launch):
    harness = launch("params_file:=stereo.yaml", "autostart:=false")
    assert harness.get_parameters("cameras", "share_correction") == [["left", "right"], True]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("model:=nonesuch", "unknown model"),
        ("strength:=2", "0 to 1"),
        ("params_file:=missing.yaml", "does not exist"),
    ],
)
def test_node_that_cannot_start_fails_the_launch(launch, argument, cause):
    harness = launch(argument)
    assert harness.process.wait(60) == 1
    assert cause in harness.read_log()
