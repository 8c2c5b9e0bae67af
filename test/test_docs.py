"""Consistency of the documentation with the code."""

import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from uw_enhance.cli.main import build_parser as enhance_parser
from uw_enhance.media.topics import OUTPUT_TOPIC_TYPES
from uw_training.cli import build_parser as train_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("uw_enhance/weights/*.md")]
ROS_TYPE_NAMES = {
    str: "string",
    float: "double",
    int: "integer",
    bool: "bool",
    tuple: "string array",
}


def read_table(heading):
    section = (ROOT / "docs/node.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = (line.strip("|").split("|") for line in section.splitlines() if line.startswith("| `"))
    return {row[0].strip(" `"): [cell.strip(" `") for cell in row[1:]] for row in rows}


def test_topics_are_documented():
    documented = {name: row[0] for name, row in read_table("Topics").items() if "enhanced/" in name}
    assert documented == {
        name: type_name.replace("/msg", "") for name, type_name in OUTPUT_TOPIC_TYPES.items()
    }


def test_parameters_match_docs_and_bundled_config():
    pytest.importorskip("rclpy")
    from uw_enhance.options import NodeOptions

    yaml, documented = YAML(typ="safe"), read_table("Parameters")
    config = yaml.load(ROOT / "config/enhance.yaml")["/**"]["ros__parameters"]
    specs = NodeOptions.get_specs()
    assert documented.keys() == specs.keys() == config.keys()
    assert NodeOptions().apply_overrides(config) == NodeOptions()
    for name, (type_name, default, limits, live, description, advice) in documented.items():
        spec = specs[name]
        assert type_name == ROS_TYPE_NAMES[type(spec.default)]
        assert advice
        assert yaml.load(default) == config[name]
        assert (limits, description) == (spec.range_text, spec.description)
        assert (live == "yes") == spec.is_live


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    text = page.read_text().replace("\\\n", " ")
    for command in re.findall(r"^uw-(?:enhance|train) .*", text, re.MULTILINE):
        name, *arguments = shlex.split(command, comments=True)
        assert (
            (enhance_parser if name == "uw-enhance" else train_parser)().parse_args(arguments).run
        )
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists()


def test_version_is_that_of_the_package(capsys):
    with pytest.raises(SystemExit, match="0"):
        enhance_parser().parse_args(["--version"])
    (version,) = re.findall("<version>(.*)</version>", (ROOT / "package.xml").read_text())
    assert capsys.readouterr().out == f"uw-enhance {version}\n"


def test_missing_extra_error_names_the_extra(tmp_path):
    program = "import sys; sys.modules['av'] = None; from uw_enhance.cli.main import main; main()"
    (tmp_path / "a.mp4").touch()
    command = [sys.executable, "-c", program, "video", tmp_path / "a.mp4", tmp_path / "b.mp4"]
    assert (
        "pip install '.[offline]'" in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_every_imported_library_is_declared():
    def normalize_name(requirement):
        return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0].lower())

    sources = [path.read_text() for path in ROOT.glob("uw_*/**/*.py")]
    imports = re.findall(
        r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?$)",
        "".join(sources),
        re.MULTILINE,
    )
    modules = {"".join(names) for names in imports} - sys.stdlib_module_names
    assert {"cv2", "scipy", "torch"} <= modules
    declared = set(
        map(normalize_name, re.findall(r'"([\w.-]+)>=', (ROOT / "setup.py").read_text()))
    )
    from_ros = re.findall(r"<exec_depend>(?:python3-)?(\w+)", (ROOT / "package.xml").read_text())
    providers = metadata.packages_distributions()
    assert [
        module
        for module in modules - {"uw_enhance", "uw_training", *from_ros}
        if not declared & set(map(normalize_name, providers.get(module, [module])))
    ] == []
