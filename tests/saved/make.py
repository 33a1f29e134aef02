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
from gpcert.io.saved import CONTENTS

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


def layout() -> dict[str, str]:
    """Each place in a file, with its type and its default. No class is named."""
    places: dict[str, str] = {}
    first_places: dict[type, str] = {}

    def described(cls: type, place: str) -> str:
        if first_places.setdefault(cls, place) == place:
            for field in dataclasses.fields(cls):
                inner, has_default = (
                    f"{place}.{field.name}",
                    field.default is not dataclasses.MISSING,
                )
                default = f" = {field.default!r}" if has_default else ""
                places[inner] = spelled(field_types(cls)[field.name], inner) + default
        return f"as at {first_places[cls]}"

    def spelled(hint, place: str) -> str:
        """An annotation in words that do not depend on the version of Python or NumPy."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if entries := archive.array_type(hint):
            return f"array of {np.dtype(entries).name}"
        if origin in (typing.Union, types.UnionType):
            options = [spelled(option, place) for option in arguments]
            assert len(set(options)) == len(options), f"the classes at {place} need distinct tags"
            return " | ".join(sorted(options))
        if origin is typing.Literal:
            return " | ".join(sorted(map(repr, arguments)))
        if origin is tuple and arguments[1:] == (...,):
            return f"list of ({spelled(arguments[0], place)})"
        if dataclasses.is_dataclass(hint):
            members = sorted(archive.family(hint).items())
            own = [(tag, cls) for tag, cls in members if "gpcert." in cls.__module__]
            return " | ".join(
                described(cls, f"{place}({tag})" if tag else place) for tag, cls in own
            )
        assert hint in (bool, int, float, str, types.NoneType), f"a file cannot hold a {hint}"
        return hint.__name__.removesuffix("Type")

    # A result may hold a `nominal` one of any kind, so all kinds are imported first.
    for tag, cls in [(tag, resolve_name(name)) for tag, name in CONTENTS.items()]:
        described(cls, tag)
    return dict(sorted(places.items()))


def write_json(path: Path, content: dict) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(item)}" for key, item in content.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    expected = {}
    PRESENT.mkdir(exist_ok=True)
    for name, make in CASES.items():
        value, path = make(), PRESENT / f"{name}.gpcert"
        value.save(path)
        expected[name] = figures(value)
        print(f"{name}: {path.stat().st_size // 1000} kB, {value!r}", flush=True)
    write_json(PRESENT / "expected.json", expected)
    write_json(PRESENT / "layout.json", layout())


if __name__ == "__main__":
    main()
