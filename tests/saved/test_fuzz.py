"""However a saved file is edited, each use of it gives a result or one of gpcert's own errors."""

import io
import json
from collections.abc import Iterator

import fuzzing
import numpy as np
import pytest
from saved import cases
from saved.editing import MANIFEST, members_of, with_edit, write_members
from saved.make import PRESENT, figures

import gpcert
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.results.base import CertifiedResult
from gpcert.results.checking import checked_account

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def array_edits(array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield from [("empty", array[:0]), ("no columns", array[..., :0]), ("short", array[1:])]
    yield from [("twice", np.concatenate([array, array])), ("reversed", array[::-1])]
    yield from [("deeper", array[None]), ("one number", np.zeros((), array.dtype))]
    if array.dtype.kind == "f":
        values = [0, -1, 1e-320, 1e-40, 1e40, 1e308, np.inf, np.nan]
        yield from [(f"times {factor}", array * factor) for factor in (1e-6, 0.5, 2, 1e6)]
    else:
        values = [0, 1, -1, np.iinfo(array.dtype).max] if array.dtype.kind == "i" else [0, 1]
    for value in values if array.size else ():
        yield f"all {value}", np.full_like(array, value)
        last = array.copy()
        last.flat[-1] = value
        yield f"last {value}", last


def all_edits(members: dict[str, bytes], part: str) -> Iterator[tuple]:
    """Of the `problem` that a file holds, or of the `rest`."""
    manifest = json.loads(members[MANIFEST])
    for place, new in fuzzing.edits(manifest):
        # The manifest's scaffolding is alike everywhere, so only the outermost is edited.
        is_new = len(place) <= 3 or place[-1] != "array"
        if is_new and ("problem" in place) == (part == "problem"):
            yield MANIFEST, place, new
    # Arrays are numbered in order, and the problem comes first.
    count = json.dumps(manifest["content"].get("problem")).count('"array"')
    for number in range(count) if part == "problem" else range(count, len(members) - 1):
        for how, array in array_edits(np.load(io.BytesIO(members[f"{number}.npy"]))):
            yield f"{number}.npy", how, array


def uses_of(path) -> list:
    value, log = gpcert.load(path), cases.log(12)
    if isinstance(value, gpcert.Model):
        keys = {"model": {"file": path}, "controller": cases.LINEAR}
        return [
            lambda: gpcert.fit(keys["model"]).describe().encode(),
            lambda: gpcert.make_problem(keys).predict([[0.5]]),
            lambda: gpcert.validate(value, log).describe(),
        ]
    uses = [
        lambda: (value.describe().encode(), json.dumps(value.summary(), allow_nan=False)),
        lambda: gpcert.validate(value, log).describe(),
    ]
    if hasattr(value, "query"):
        uses.append(lambda: value.query([[0.3], [-1.9], [7.0]]))
    else:
        uses.append(lambda: value.density([[0.3]]))
    return [*uses, lambda: check_and_doubt(value)] if isinstance(value, CertifiedResult) else uses


def check_and_doubt(result) -> None:
    """A certificate that passes must be true of the problem that it now holds."""
    gpcert.check(result)
    checked_account(result).encode()
    problem = result.problem
    starts = problem.domain.sample(20, np.random.default_rng(0))
    starts = starts[result.contains(starts)]
    if result.section == "stability":
        for _ in range(30):
            starts = problem.loop.mean(starts)
            assert problem.domain.contains(starts).all(), "a false certificate"
    elif result.section == "reach" and len(starts) and problem.reach.horizon <= 100:
        asked = problem.reach
        shares = Simulator(problem.loop, problem.domain, problem.uncertainty).success(
            starts, int(asked.horizon), asked.when, asked.target, asked.avoid, 200, 0
        )
        assert (shares >= asked.probability - 0.2).all(), "a false certificate"


@pytest.mark.parametrize("part", ["problem", "rest"])
@pytest.mark.parametrize("name", cases.CASES)
def test_edited_content(tmp_path, name, part):
    members, path, faults = (
        members_of(PRESENT / f"{name}.gpcert"),
        tmp_path / "edited.gpcert",
        fuzzing.Faults(),
    )
    for member, place, new in fuzzing.some(all_edits(members, part), 15):
        write_members(path, with_edit(members, member, place, new))
        if member == MANIFEST:
            place = ".".join(str(key) for key in place[1:]), new
        with faults.watching((member, place)):
            faults.try_each((member, place), uses_of(path))
    faults.assert_none()


def test_damaged_bytes(tmp_path):
    """Whatever still opens is what was saved, since every member has a checksum."""
    whole, path = (PRESENT / "model-composed.gpcert").read_bytes(), tmp_path / "damaged.gpcert"
    expected, faults = gpcert.load(PRESENT / "model-composed.gpcert"), fuzzing.Faults()
    for damage, content in fuzzing.damaged(whole, 300):
        path.write_bytes(content)
        with faults.watching(damage):
            assert figures(gpcert.load(path)) == figures(expected)
    faults.assert_none()
