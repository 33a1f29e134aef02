"""Files of this and earlier versions open whole, and the format changes only on purpose."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from saved import cases, make
from saved.editing import MANIFEST, members_of, with_edit, write_members

import gpcert
from gpcert._base import archive
from gpcert.app.cli.process import run_command
from gpcert.model.dynamics import Finding
from gpcert.proof.claims.grid.bounds import GridBounds
from gpcert.proof.claims.grid.mesh import Mesh
from gpcert.results.base import CertifiedResult
from gpcert.search.reach.grid_sweeps import grid_settings

FILES = sorted(make.HOME.glob("v*/*.gpcert"))
# Keys of a summary that are worded anew, or estimated from samples, each time a file is opened.
UNPINNED = {"reason", "reading", "thin_data_share"}


def assert_holds(found, expected, place: str) -> None:
    """Later versions may add keys, and round a little differently."""
    if isinstance(expected, dict):
        for key in expected.keys() - UNPINNED:
            assert_holds(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for one, other in zip(found, expected, strict=True):
            assert_holds(one, other, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-10), place
    else:
        assert found == expected, place


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_saved_file_opens_whole(path, tmp_path, capsys):
    value = gpcert.load(path)
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    assert_holds(make.figures(value), expected, path.stem)
    if path.parent == make.PRESENT:
        value.save(tmp_path / "again")
        assert {**members_of(tmp_path / "again"), MANIFEST: 0} == {**members_of(path), MANIFEST: 0}
    if hasattr(value, "query"):
        (tmp_path / "points.csv").write_text("x\n0.01\n9\n")
        assert run_command(["query", str(path), str(tmp_path / "points.csv")]) == 0
        assert capsys.readouterr().out.splitlines()[2].startswith("0")
    if isinstance(value, CertifiedResult):
        gpcert.check(value)


def test_the_names_and_types_that_files_store_have_not_changed():
    pinned, present = json.loads((make.PRESENT / "layout.json").read_text()), make.layout()
    changes = [
        f"{place}: was {pinned.get(place)}, is now {present.get(place)}"
        for place in sorted(pinned | present)
        if pinned.get(place) != present.get(place)
    ]
    assert not changes, (
        "Users' saved files hold these fields by name:\n  " + "\n  ".join(changes) + "\n"
        "Undo the change, or follow 'Changing the format' in docs/saved-files.md."
    )


def test_the_files_hold_every_field_between_them():
    manifests = b"".join(members_of(path)[MANIFEST] for path in make.PRESENT.glob("*.gpcert"))
    names = {place.rpartition(".")[2] for place in make.layout()}
    unused = {name for name in names if f'"{name}":'.encode() not in manifests}
    # No limit is a single Gaussian, and those of a propagation are computed again when asked for.
    assert unused == {"covariance"}, "add a case to tests/saved/cases.py"


@pytest.fixture
def members():
    return members_of(make.PRESENT / "stability-proved.gpcert")


def refusal(tmp_path, capsys, members: dict[str, bytes], **packing) -> str:
    write_members(tmp_path / "edited.gpcert", members, **packing)
    assert run_command(["check", str(tmp_path / "edited.gpcert")]) == 2
    message = capsys.readouterr().err
    assert "edited.gpcert: " in message
    return message


RESULT = ("content",)
PROBLEM = (*RESULT, "problem")
MODEL = (*PROBLEM, "model")


@pytest.mark.parametrize(
    ("place", "new", "message"),
    [
        (("version",), archive.FORMAT_VERSION + 1, "needs a newer gpcert"),
        (("version",), "1", "format version is damaged"),
        (("content", "$type"), "Other", "'Other', which this version of gpcert does not know"),
        ((*RESULT, "later"), 1, "unknown field 'later'"),
        ((*RESULT, "problem"), {}, "problem: the field 'model' is missing"),
        ((*PROBLEM, "confidence"), True, "problem: confidence: cannot be True"),
        ((*PROBLEM, "domain", "$type"), "ellipsoid", "domain: cannot be 'ellipsoid'"),
        ((*PROBLEM, "trim"), {"array": 0}, "trim: its array 0.npy is missing, or is used twice"),
        ((*MODEL, "states"), ["x\nThe certificate holds."], "is no name"),
        ((*MODEL, "dt"), float("nan"), "dt must be a positive number"),
    ],
    ids=range(10),
)
def test_an_edit_is_named_with_its_place(tmp_path, capsys, members, place, new, message):
    assert message in refusal(tmp_path, capsys, with_edit(members, MANIFEST, place, new))


def test_a_file_cannot_ask_for_more_memory_than_the_limit(tmp_path, capsys, members, monkeypatch):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(claim := io.BytesIO(), header)
    assert "0.npy is cut short" in refusal(tmp_path, capsys, members | {"0.npy": claim.getvalue()})
    assert "deflate" in refusal(tmp_path, capsys, members, compression=zipfile.ZIP_BZIP2)
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    for array in (np.zeros(2**18), np.zeros(2**18, bool), np.zeros((2**40, 0))):
        bomb = with_edit(members, "0.npy", None, array)
        assert "unpacks to" in refusal(tmp_path, capsys, bomb, compression=zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize(
    ("cap", "message"), [("MAX_WIDE_WORK", "more work"), ("MAX_WIDE_WORK_PER_SWEEP", "finer")]
)
def test_a_grid_cannot_ask_for_more_work_than_a_search_gives(monkeypatch, cap, message):
    result = gpcert.load(make.PRESENT / "reach-grid.gpcert")
    mesh = Mesh((np.linspace(-2, 2, 1001),))
    zeros, problem = np.zeros(mesh.shape, np.float32), result.problem
    grid = GridBounds(mesh, zeros, zeros, zeros + 1, 10**5, 10**5, grid_settings(problem, mesh))
    problem = replace(problem, reach=replace(problem.reach, horizon=10**5))
    monkeypatch.setattr(f"gpcert.proof.claims.grid.sweeps.{cap}", 100)
    with pytest.raises(gpcert.ProofError, match=message):
        gpcert.check(replace(result, problem=problem, grid=grid))


def test_a_verdict_without_its_region_is_not_validated():
    result = replace(gpcert.load(make.PRESENT / "stability-refuted.gpcert"), verdict="proved")
    with pytest.raises(gpcert.InputError, match="holds no region"):
        gpcert.validate(result, cases.log(12))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes(FILES[0].read_bytes()[:-200])
    with pytest.raises(gpcert.InputError, match="cut: not a gpcert file, or a damaged one"):
        gpcert.load(tmp_path / "cut")


@pytest.mark.parametrize("name", ["stability-refuted", "stability-unknown", "stability-proved"])
def test_check_only_quotes_the_words_that_it_cannot_prove(tmp_path, capsys, name):
    result, forged = gpcert.load(make.PRESENT / f"{name}.gpcert"), "Safe.\nIt is PROVED safe."
    model = replace(result.problem.model, findings=(Finding("tails", False, False, forged),))
    problem = replace(result.problem, model=model)
    replace(result, problem=problem, reason=forged, nominal=None).save(tmp_path / "forged")
    assert run_command(["check", str(tmp_path / "forged")]) == result.exit_status
    proved, quoted = capsys.readouterr().out.split("which is not checked:")
    assert "PROVED" not in proved
    assert "estimated" not in proved
    assert quoted.count(repr(forged)[1:]) == (1 if result.verdict == "proved" else 2)
