import csv
import dataclasses
import io
import json
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from support import SCALAR_PROBLEM, write_scalar_problem

import gpcert
from gpcert.app.cli.process import run_command

KEYS = {
    "stability": {"verdict", "reason", "equilibrium", "offset", "spectral_radius", "volume"},
    "reach": {"verdict", "reason", "volume"},
    "invariant": {"verdict", "reason", "center", "shape", "volume"},
    "propagate": {"mean", "std", "escaped"},
    "stationary": {"ergodic", "escape_rate", "mean", "std"},
}


class Ending(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        return list(csv.reader(io.StringIO(self.out)))


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.delenv("GPCERT_TRACEBACK", raising=False)
    return lambda *words: Ending(run_command(list(map(str, words))), *capsys.readouterr())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a problem, some points, and the results of running the problem."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "points.csv").write_text("x\n0.1\n-0.7\n5\n")
    assert run_command(["run", str(write_scalar_problem(folder)), "--out", str(folder)]) == 0
    return folder


def test_help_imports_no_numerical_library():
    code = (
        "import sys; from gpcert.app.cli.process import run_command; run_command(['--help']);"
        "print(sorted({'numpy', 'numba', 'rich', 'pydantic'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "stability" in done.stdout
    assert done.stdout.endswith("[]\n")


def test_every_export_can_be_imported():
    assert [getattr(gpcert, name).__name__ for name in gpcert.__all__] == gpcert.__all__


@pytest.mark.parametrize("section", KEYS)
def test_a_command_agrees_with_run_and_with_the_saved_file(command, folder, tmp_path, section):
    ending = command(section, folder / "problem.toml", "--json", "-o", tmp_path / "saved")
    printed = json.loads(ending.out)
    assert ending.status == 0
    assert KEYS[section] <= set(printed)
    assert printed == json.loads((folder / "summary.json").read_text())[section]
    assert printed == gpcert.load(tmp_path / "saved").summary()


def test_predict_prints_full_precision(command, folder):
    header, *rows = command("predict", folder / "problem.toml", folder / "points.csv").rows()
    expected = gpcert.load_problem(folder / "problem.toml").predict([[0.1], [-0.7], [5]])
    assert header == ["x_mean", "x_std"]
    assert np.array_equal(np.array(rows, dtype=float), np.hstack(expected))


def test_a_name_cannot_become_a_spreadsheet_formula(command, tmp_path):
    text = (
        'model = { states = ["=1+1"], prior_mean = "zero", noise_std = [0] }\ndomain.box = [[0, 1]]'
    )
    (tmp_path / "points.csv").write_text("=1+1\n0.5\n")
    ending = command("predict", write_scalar_problem(tmp_path, text), tmp_path / "points.csv")
    assert ending.rows()[0] == ["'=1+1_mean", "'=1+1_std"]


def test_query(command, folder):
    points = folder / "points.csv"
    assert command("query", folder / "stability.gpcert", points).out == "inside\n1\n1\n0\n"
    header, *rows = command("query", folder / "reach.gpcert", points).rows()
    inside, lower, estimate, upper = np.array(rows, dtype=float).T
    assert header == ["inside", "lower", "estimate", "upper"]
    assert inside.tolist() == [1, 1, 0]
    assert np.all((lower <= estimate) & (estimate <= upper))


@pytest.mark.parametrize("section", ["stability", "reach", "invariant"])
def test_check_accepts_a_certificate(command, folder, section):
    ending = command("check", folder / f"{section}.gpcert", "--problem", folder / "problem.toml")
    assert (ending.status, "holds" in ending.out) == (0, True)


@pytest.mark.parametrize("section", KEYS)
def test_validate_takes_every_kind_of_result(command, folder, tmp_path, section):
    random = np.random.default_rng(1)
    x = random.uniform(-2, 2, 100)
    for gain, status in ((0.5, 0), (0.35, 1)):
        log = np.column_stack([x, random.normal(gain * np.sin(x), 0.05)])
        np.savetxt(tmp_path / "new.csv", log, delimiter=",", header="x,x_next", comments="")
        ending = command("validate", folder / f"{section}.gpcert", tmp_path / "new.csv")
        assert ending.status == status


def test_check_compares_only_the_keys_that_are_given(command, folder, tmp_path):
    def checked(line, replacement):
        problem = write_scalar_problem(tmp_path, SCALAR_PROBLEM.replace(line, replacement))
        return command("check", folder / "invariant.gpcert", "--problem", problem)

    fitted = checked("lengthscales = [[1.5]]", "")
    assert (fitted.status, "uncertainty" in fitted.err) == (1, True)
    assert checked("lengthscales = [[1.5]]", 'uncertainty = "redrawn"').status == 0
    assert checked("horizon = 3", "horizon = 4").status == 0
    other = checked("lengthscales = [[1.5]]", "lengthscales = [[1.4]]")
    assert (other.status, "lengthscales" in other.err) == (1, True)


def test_check_does_not_vouch_for_an_unknown_result(command, folder, tmp_path):
    proved = gpcert.load(folder / "invariant.gpcert")
    dataclasses.replace(proved, verdict="unknown", evidence=None).save(tmp_path / "edited.gpcert")
    ending = command("check", tmp_path / "edited.gpcert")
    assert (ending.status, "holds" in ending.out, "not checked" in ending.out) == (1, False, True)


def test_a_refuted_claim_exits_with_1(command, tmp_path):
    problem = write_scalar_problem(tmp_path, SCALAR_PROBLEM.replace("target = [0]", "target = [1]"))
    ending = command("stability", problem, "--json")
    assert (ending.status, json.loads(ending.out)["verdict"]) == (1, "refuted")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("stability absent.toml", "absent.toml"),
        ("stability log.csv", "not valid TOML"),
        ("stability problem.toml --seconds 0", "positive"),
        ("stability problem.toml -o problem.toml", "overwrite"),
        ("run problem.toml --out log.csv", "cannot write"),
        ("check propagate.gpcert", "an estimate"),
        ("check log.csv", "not a gpcert file"),
        ("query propagate.gpcert points.csv", "no region"),
        ("query stability.gpcert summary.json", "summary.json"),
        ("demo pendulun", "did you mean 'pendulum'"),
        ("init log.csv -o problem.toml", "already exists"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(command, folder, monkeypatch, words, cause):
    monkeypatch.chdir(folder)
    ending = command(*words.split())
    assert ending.status == 2
    assert cause in ending.err


def test_a_drafted_problem_can_be_fitted_and_its_model_saved(command, folder, tmp_path):
    assert command("init", folder / "log.csv", "-o", tmp_path / "draft.toml").status == 0
    ending = command("fit", tmp_path / "draft.toml", "--json", "-o", tmp_path / "model.gpcert")
    assert ending.status == 0
    assert json.loads(ending.out)["noise_std"] == pytest.approx([0.05], rel=0.3)
    assert gpcert.load(tmp_path / "model.gpcert").states == ("x",)


@pytest.mark.parametrize(
    ("error", "status", "kept"),
    [
        (ZeroDivisionError("oops"), 3, {"stability", "invariant", "propagate", "stationary"}),
        (gpcert.InputError("bad"), 2, {"stability", "invariant", "propagate", "stationary"}),
        (KeyboardInterrupt(), 130, {"stability"}),
    ],
)
def test_a_failed_section_loses_no_other(
    command, folder, tmp_path, monkeypatch, error, status, kept
):
    def analysis(section, *_):
        if section == "reach":
            raise error
        return lambda *_, **__: gpcert.load(folder / f"{section}.gpcert")

    monkeypatch.setattr("gpcert.analyses.sections.analysis", analysis)
    assert command("run", folder / "problem.toml", "--out", tmp_path).status == status
    assert {path.stem for path in tmp_path.glob("*.gpcert")} == kept
    assert json.loads((tmp_path / "summary.json").read_text())["reach"]["error"]
    assert "No result" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("controller", ['type = "lqr"', 'type = "linear"\ngain = [[-0.5]]'])
def test_an_unfit_model_stops_a_run_and_the_summary_says_why(command, tmp_path, controller):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 100)
    log = np.column_stack([x, -0.5 * x, random.normal(0.6 * x, 0.01)])
    np.savetxt(tmp_path / "closed.csv", log, delimiter=",", header="x,u,next", comments="")
    (tmp_path / "closed.toml").write_text(
        'model = { data = "closed.csv", states = ["x"], inputs = ["u"], next_states = ["next"] }\n'
        f"[controller]\n{controller}\nsetpoint = [0]\n[stability]\n[stationary]\n"
    )
    ending = command("run", tmp_path / "closed.toml", "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (ending.status, ending.err.count("failed its checks")) == (1, 1)
    assert all(
        "failed its checks" in summary[name]["reason"] for name in ("stability", "stationary")
    )
