"""The page's controls, which derive from the live fields of `LiveOptions`."""

from pathlib import Path
from typing import Any

from uw_enhance.errors import InputError
from uw_enhance.live.options import LiveOptions
from uw_enhance.models.metadata import BUNDLED_MODELS

# The options that take free text on the command line. The page offers only these values, so it
# cannot name a file.
_CHOICES = {"model": BUNDLED_MODELS, "device": ("auto", "cpu", "cuda")}


class Controls:
    """Translates between the page and the options. Each value of `initial` is also a choice."""

    def __init__(self, initial: LiveOptions) -> None:
        self._specs = {name: spec for name, spec in initial.get_specs().items() if spec.is_live}
        self._choices: dict[str, dict[str, str]] = {}  # option name -> label -> value
        for name, spec in self._specs.items():
            if isinstance(value := getattr(initial, name), str):
                choices = {choice: choice for choice in _CHOICES.get(name, spec.choices)}
                if value not in choices:
                    choices[f"{Path(value).name} (command line)"] = value
                self._choices[name] = choices

    def describe_controls(self) -> list[dict[str, Any]]:
        """Return the declaration of each control, for JSON."""
        return [
            {
                "name": name,
                "description": spec.description,
                "type": type(spec.default).__name__,
                "limits": spec.limits,
                "choices": list(self._choices.get(name, ())),
            }
            for name, spec in self._specs.items()
        ]

    def get_values(self, options: LiveOptions) -> dict[str, Any]:
        """Return the value of each control for `options`."""
        values = {name: getattr(options, name) for name in self._specs}
        for name, choices in self._choices.items():
            values[name] = next(key for key, value in choices.items() if value == values[name])
        return values

    def parse_value(self, name: object, value: object) -> dict[str, object]:
        """Return the override that sets control `name` to `value`, or raise `InputError`."""
        if not isinstance(name, str) or name not in self._specs:
            raise InputError(f"{name!r} is not an option that can be changed while running")
        if (choices := self._choices.get(name)) is None:
            return {name: self._specs[name].validate_value(name, value)}
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"{name} cannot be {value!r}: expected {', '.join(choices)}")
        return {name: choices[value]}
