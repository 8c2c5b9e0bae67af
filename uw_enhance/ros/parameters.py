"""The node's parameters as ROS sees them: their descriptors, overrides and files."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import yaml  # type: ignore[import-untyped]  # a dependency of rclpy
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.parameter import Parameter

from uw_enhance.errors import InputError
from uw_enhance.options import NodeOptions, OptionSpec

_BUILT_IN_NAMES = re.compile(r"use_sim_time|start_type_description_service|qos_overrides\..*")
_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


def build_descriptor(spec: OptionSpec) -> ParameterDescriptor:
    """Return the ROS descriptor for the option that `spec` declares."""
    descriptor = ParameterDescriptor(
        description=spec.description,
        additional_constraints=spec.range_text,
        read_only=not spec.is_live,
        dynamic_typing=True,  # `OptionSpec.validate_value` checks the type, and accepts 1 for 1.0
    )
    if spec.limits:
        low, high = map(type(spec.default), spec.limits)
        if isinstance(spec.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    return descriptor


def parse_overrides(arguments: Sequence[str]) -> list[Parameter]:
    """Return a parameter for each `--override NAME=VALUE` in the command line `arguments`.

    The launch file passes its arguments this way, because ROS lets a parameter file's section for
    the node's name take precedence over `-p`.

    Raises:
        InputError: A name is unknown, or a value is invalid.
    """
    specs = NodeOptions.get_specs() | {"use_sim_time": OptionSpec(False, "")}
    parameters = []
    for assignment in _find_flag_values(arguments, "--override"):
        name, _, text = assignment.partition("=")
        if name not in specs:
            raise InputError(_describe_unknown_name(name))
        value = specs[name].validate_value(name, _parse_value(text, type(specs[name].default)))
        parameters.append(Parameter(name, value=list(value) if type(value) is tuple else value))
    return parameters


def describe_ignored_input(
    names: Collection[str], arguments: Sequence[str], node_name: str
) -> Iterator[str]:
    """Yield a warning for each unknown parameter, and each parameter file that sets nothing.

    Args:
        names: The names of the parameters that were given to the node.
        arguments: The command line, which may have `--params-file` flags.
        node_name: The node's fully qualified name.
    """
    for name in sorted(names - NodeOptions.get_specs().keys()):
        if not _BUILT_IN_NAMES.fullmatch(name):
            yield _describe_unknown_name(name)
    for path in _find_flag_values(arguments, "--params-file"):
        try:
            patterns = _find_node_patterns(yaml.load(Path(path).read_bytes(), yaml.BaseLoader))
        except (OSError, yaml.YAMLError):  # ROS has applied it, and its parser is more tolerant
            continue
        if not any(re.fullmatch(pattern, node_name) for pattern in patterns):
            yield (
                f"{path} sets no parameter of this node: "
                f"put them under '/**' or '{node_name}', and then 'ros__parameters'"
            )


def _find_flag_values(arguments: Sequence[str], flag: str) -> list[str]:
    return [value for name, value in pairwise(arguments) if name == flag]


def _parse_value(text: str, value_type: type) -> object:
    """Return `text` as a value of `value_type` if it is one, and otherwise unchanged."""
    try:
        if value_type is tuple:
            value = yaml.load(text, yaml.BaseLoader)
            return value.replace(",", " ").split() if isinstance(value, str) else value
        if value_type is bool:
            return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
        return text if value_type is str else float(text)
    except (ValueError, yaml.YAMLError):
        return text


def _describe_unknown_name(name: str) -> str:
    matches = difflib.get_close_matches(name.lower().split(".")[-1], NodeOptions.get_specs(), 1)
    return f"unknown parameter '{name}'" + (f": did you mean '{matches[0]}'?" if matches else "")


def _find_node_patterns(tree: object, prefix: str = "") -> Iterator[str]:
    """Yield a regular expression of node names for each section of a parameter file's `tree`."""
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key != "ros__parameters":
            parts = (_WILDCARDS.get(part, f"/{re.escape(part)}") for part in key.split("/") if part)
            yield from _find_node_patterns(value, prefix + "".join(parts))
        elif value:
            yield prefix
