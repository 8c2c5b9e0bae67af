import subprocess
import sys
from pathlib import Path

import pytest

from uw_enhance import options
from uw_enhance.cli.main import build_parser
from uw_enhance.offline.job import Job


@pytest.mark.parametrize(
    ("verb", "option_type"),
    [
        ("images", options.CorrectionOptions),
        ("video", options.StreamOptions),
        ("bag", options.CameraOptions),
    ],
)
def test_each_declared_option_has_a_flag_with_its_default(verb, option_type):
    values = vars(build_parser().parse_args([verb, "in", "out"]))
    for name, spec in (options.ModelOptions.get_specs() | option_type.get_specs()).items():
        assert values[name] == spec.default


@pytest.mark.parametrize("flag", ["--strength=1.1", "--bit-depth=8", "--storage=", "--crf=1"])
def test_invalid_flags_are_rejected(flag):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(["bag", "in", "out", flag])


def test_flags_reach_the_stream(lite):
    arguments = build_parser().parse_args(["bag", "a", "b", "--strength=0.25", "--smoothing-s=2"])
    job = Job("bag", Path("a"), Path("b")).apply_overrides(vars(arguments))
    assert job.create_stream(lite).options == options.StreamOptions(strength=0.25, smoothing_s=2)


def test_help_needs_no_numpy():
    program = "import sys; sys.modules['numpy'] = None; import uw_enhance.cli.main as m; m.main()"
    assert b"--jpeg-quality" in subprocess.check_output(
        [sys.executable, "-c", program, "bag", "-h"]
    )
