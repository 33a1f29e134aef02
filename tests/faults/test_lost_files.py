"""Outputs that would replace an input, someone else's file, or a better result."""

import errno
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, write_scalar_problem

import gpcert
from gpcert._base import folders
from gpcert._base.budget import Budget
from gpcert.app.cli.process import TolerantStream, run_command

SWEEP = "sweep problem.toml --only stability --scale domain.box=0.5 --out out"
SAVED = 'model.file = "{}"\ndomain.box = [[-2, 2]]\nstability.target = [0]\n'
CURVED = """
model = { states = ["x"], prior_mean = ["0.5*x + x**3"], noise_std = [0.01] }
domain.box = [[-1, 1]]
stability.target = [0]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scalar_problem(tmp_path)
    Path("out").mkdir()


def command(line):
    return run_command(line.split())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, capsys):
    before = contents()
    capsys.readouterr()
    assert command(line) == 2
    printed = capsys.readouterr()
    assert (printed.out, "overwrite" in printed.err, contents()) == ("", True, before)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit problem.toml -o log.dat", "log.dat"),
        ("stability problem.toml -o thesis.gpcert", "thesis.gpcert"),
        ("run problem.toml --out out", "out/report.html"),
        ("run problem.toml --out out", "out/summary.json"),
        ("run problem.toml --out out", "out/reach.gpcert"),
        (SWEEP, "out/sweep.csv"),
        (SWEEP, "out/sweep.png"),
        ("papers --out out", "out/griffioen-4.png"),
    ],
)
def test_a_file_that_gpcert_did_not_write_is_kept(capsys, line, name):
    Path(name).write_text('{\n "model": {\n  "name": "mine"\n }\n}')
    assert_refused(line, capsys)


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    ("line", "saved"),
    [
        ("stability problem.toml -o out/stability.gpcert", "model-fitted"),
        ("run problem.toml --out out", "model-fitted"),
        ("fit problem.toml -o out/stability.gpcert", "stability-pid"),
    ],
)
def test_a_saved_file_of_another_kind_is_kept(capsys, line, saved, version):
    source = ROOT / "tests" / "saved" / version / f"{saved}.gpcert"
    Path("out/stability.gpcert").write_bytes(source.read_bytes())
    assert_refused(line, capsys)


def test_save_replaces_only_its_own_kind():
    model, result = (
        gpcert.load(ROOT / "tests" / "saved" / "v1" / f"{name}.gpcert")
        for name in ("model-fitted", "stability-pid")
    )
    for name, first, other in (("model", model, result), ("result", result, model)):
        first.save(name)
        first.save(name)
        with pytest.raises(gpcert.InputError, match=f"overwrite a saved {name}"):
            other.save(name)


def test_a_plot_of_the_users_own_is_kept(capsys):
    from matplotlib.figure import Figure

    Figure().savefig("out/sweep.png")
    assert_refused(SWEEP, capsys)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("fit saved.toml -o out/m", "out/m"),
        ("stability saved.toml -o out/m", "out/m"),
        ("run saved.toml --out out", "out/reach.gpcert"),
        (SWEEP.replace("problem", "saved"), "out/1/stability.gpcert"),
    ],
)
def test_a_model_that_the_command_reads_is_kept(capsys, line, name, link):
    source = Path("model" if link else name).absolute()
    Path("out/1").mkdir()
    gpcert.fit("problem.toml").save(source)
    if link:
        link(source, name)
    Path("saved.toml").write_text(SAVED.format(source.as_posix()))
    assert_refused(line, capsys)


def test_save_replaces_only_a_saved_or_an_empty_file():
    fitted, before = gpcert.fit("problem.toml"), contents()
    with pytest.raises(gpcert.InputError, match="overwrite"):
        fitted.save("log.csv")
    assert contents() == before
    Path("empty").touch()
    fitted.save("empty")
    fitted.save("empty")
    assert gpcert.load("empty").states == ("x",)


def test_a_file_that_appears_during_a_run_is_kept():
    Path("curved.toml").write_text(CURVED)
    with pytest.raises(gpcert.InputError, match="overwrite") as caught:
        gpcert.run("curved.toml", "out", finished=lambda _: Path("out/report.html").write_text("a"))
    (result,) = Path("out").glob("unfinished-*/stability.gpcert")
    assert str(result.parent) in caught.value.__notes__[0]
    assert Path("out/report.html").read_text() == "a"


def press_ctrl_c(monkeypatch, stage, times=1):
    usual, left = Budget.report, [signal.SIGINT] * times

    def report(budget, name, fraction):
        while left and name == stage:
            signal.raise_signal(left.pop())
        usual(budget, name, fraction)

    monkeypatch.setattr(Budget, "report", report)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("stability curved.toml -o out/a", "out/a"),
        ("run curved.toml -o out", "out/stability.gpcert"),
    ],
)
def test_an_interrupted_search_goes_beside_a_finished_one(monkeypatch, capsys, line, name):
    Path("curved.toml").write_text(CURVED)
    press_ctrl_c(monkeypatch, "Growing the region")
    assert command(line) == 130
    early = gpcert.load(name).volume
    assert command(line) == 0
    before = contents()
    press_ctrl_c(monkeypatch, "Growing the region")
    assert command(line) == 130
    assert before.items() <= contents().items()
    (aside,) = (path for path in contents().keys() - before if path.suffix in ("", ".gpcert"))
    assert gpcert.load(aside).volume == early < gpcert.load(name).volume
    assert aside.parts[1] in capsys.readouterr().err


@pytest.mark.parametrize("line", ["run curved.toml -o out", SWEEP, "stability curved.toml -o a"])
def test_ctrl_c_that_a_search_catches_is_noticed(monkeypatch, line):
    from gpcert.analyses import stability as analysis

    def stability(*arguments, usual=analysis.stability, **options):
        result = usual(*arguments, **options)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)  # A sweep passes on only the second.
        return result

    Path("curved.toml").write_text(CURVED)
    assert command(line) == command(line) == 0
    before = contents()
    monkeypatch.setattr(analysis, "stability", stability)
    assert command(line) == 130
    assert before.items() < contents().items()


def test_an_interrupted_query_leaves_the_first_rows(monkeypatch, capsys):
    Path("curved.toml").write_text(CURVED)
    result = gpcert.stability(gpcert.load_problem("curved.toml"))
    result.save("region")
    points = np.linspace(-1, 1, 1000)[:, None]
    np.savetxt("points.csv", points, header="x", comments="")
    rows = ["inside", *map(str, result.query(points)["inside"])]
    assert (command("query region points.csv"), capsys.readouterr().out.split()) == (0, rows)

    usual = type(result).query

    def query(result, batch):
        if batch[0, 0] > 0:
            signal.raise_signal(signal.SIGINT)
        return usual(result, batch)

    monkeypatch.setattr(type(result), "query", query)
    assert (command("query region points.csv"), capsys.readouterr().out.split()) == (
        130,
        rows[:513],
    )


@pytest.mark.parametrize(("platform", "is_pipe"), [("win32", True), ("linux", False)])
def test_a_closed_pipe_on_windows_is_no_fault(monkeypatch, platform, is_pipe):
    def write(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    with Path("pipe").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(file, "write", write)
        patch.setattr(sys, "platform", platform)
        stream = TolerantStream(file)
        stream.write("text")
    assert isinstance(stream.error, BrokenPipeError) == is_pipe


def test_a_folder_is_locked_on_windows(monkeypatch):
    filelock = pytest.importorskip("filelock")
    other, written = filelock.FileLock("out/.gpcert.lock", timeout=0), []

    def write_text(path, _):
        with pytest.raises(filelock.Timeout):
            other.acquire()
        written.append(path)

    monkeypatch.setattr(folders, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.setattr(folders, "write_text", write_text)
    folders.write_new({Path("out/new"): "text"}, "")
    with other:
        assert written == [Path("out/new")]


def test_the_documented_worker_may_use_all_of_the_memory():
    memory = pytest.importorskip("distributed.worker_memory")
    page = (ROOT / "docs/cluster.md").read_text(encoding="utf-8")
    (limit,) = re.findall(r"^dask worker .*--nthreads 1 --memory-limit (\S+)", page, re.M)
    assert memory.parse_memory_limit(limit, 1, 64, logger=None) == memory.system.MEMORY_LIMIT
