"""Write the saved files of the present format version, with what later versions must find in them.

    PYTHONPATH=tests python -m saved.make

Run it after raising `archive.FORMAT_VERSION`. The folders of released versions must never change.
"""

import dataclasses
import json
import types
import typing
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from saved.cases import CASES

import gpcert
from gpcert._base import archive
from gpcert._base.values import field_types
from gpcert._base.wording import plain
from gpcert.app.sections import SECTIONS

HOME = Path(__file__).parent
PRESENT = HOME / f"v{archive.FORMAT_VERSION}"


def figures(value) -> dict:
    """What a user would read from an opened file: its summary, and its answers at some points."""
    if isinstance(value, gpcert.Model):
        rows = np.linspace([-1, 0.5], [1, -0.5], 5)
        return plain({"predict": value.predict(rows), "checks": [f.name for f in value.findings]})
    domain = value.problem.domain
    points = np.linspace(domain.low, domain.high, 12)[1:-1]
    found = {"summary": value.summary(), "predict": value.problem.predict(points)}
    if hasattr(value, "contains"):
        found["contains"] = value.contains(points)
    return plain(found)


def layout() -> dict[str, dict[str, str]]:
    """Every class that a file can hold, with the type and the default of each field."""
    names = (name for section in SECTIONS.values() for name in section.results)
    pending = [gpcert.Model, *(resolve_name(f"gpcert.{name}") for name in names)]
    classes: dict[str, dict[str, str]] = {}
    for cls in pending:
        if cls.__name__ not in classes:
            classes[cls.__name__] = {
                field.name: _spelled(field_types(cls)[field.name], pending)
                + ("" if field.default is dataclasses.MISSING else f" = {field.default!r}")
                for field in dataclasses.fields(cls)
            }
    return dict(sorted(classes.items()))


def _spelled(hint, met: list[type]) -> str:
    """An annotation in words that do not depend on the version of Python or NumPy."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if entries := archive.array_type(hint):
        return f"array of {np.dtype(entries).name}"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(sorted(_spelled(option, met) for option in arguments))
    if origin is typing.Literal:
        return " | ".join(sorted(map(repr, arguments)))
    if origin is tuple and arguments[1:] == (...,):
        return f"list of ({_spelled(arguments[0], met)})"
    if dataclasses.is_dataclass(hint):
        members = [cls for cls in archive.family(hint).values() if "gpcert." in cls.__module__]
        met += members
        return " | ".join(sorted(cls.__name__ for cls in members))
    assert hint in (bool, int, float, str, types.NoneType), f"a file cannot hold a {hint}"
    return hint.__name__.removesuffix("Type")


def write_json(path: Path, content: dict) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(item)}" for key, item in content.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    expected = {}
    for name, make in CASES.items():
        value, path = make(), PRESENT / f"{name}.gpcert"
        value.save(path)
        expected[name] = figures(value)
        print(f"{name}: {path.stat().st_size // 1000} kB, {value!r}", flush=True)
    write_json(PRESENT / "expected.json", expected)
    write_json(PRESENT / "layout.json", layout())


if __name__ == "__main__":
    main()
