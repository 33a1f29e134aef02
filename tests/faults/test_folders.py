"""Interrupts, kills and full disks while files are written."""

import errno
import itertools
import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpcert
from gpcert._base.files import write_text
from gpcert.analyses import sections
from gpcert.app.cli.process import run_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

PROBLEM = """
model = {{ states = ["x"], prior_mean = {{ A = [[{rate}]] }}, noise_std = [0.05] }}
domain.box = [[-1, 1]]
stability.target = [0]
"""
MORE = "invariant.probability = 0.9\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with two problems."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPCERT_TRACEBACK", raising=False)
    Path("old.toml").write_text(PROBLEM.format(rate=0.5) + MORE)
    Path("new.toml").write_text(PROBLEM.format(rate=0.7) + MORE)


@pytest.fixture
def earlier():
    assert command("run old.toml --out out") == 0
    return contents("out")


def command(line):
    return run_command(line.split())


def process(line, **options):
    words = [sys.executable, "-m", "gpcert", *line.split()]
    return subprocess.run(words, **{"stderr": subprocess.PIPE, "text": True} | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def assert_agrees(folder):
    """Every result opens, and the summary, if there is one, is of exactly those."""
    saved = {path.stem: gpcert.load(path).summary() for path in Path(folder).glob("*.gpcert")}
    if Path(folder, "summary.json").exists():
        summary = json.loads(Path(folder, "summary.json").read_text())
        assert saved == {name: part for name, part in summary.items() if "error" not in part}
    assert not list(Path(folder).rglob("*.part"))


def at_call(monkeypatch, name, number, action):
    """Do `action` before that call of a function of `os`."""
    usual, calls = getattr(os, name), itertools.count()

    def faulty(*arguments):
        if next(calls) == number:
            action()
        return usual(*arguments)

    monkeypatch.setattr(os, name, faulty)


def disk_full():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("fault", "status"), [(disk_full, 2), (ctrl_c, 130)])
@pytest.mark.parametrize("number", range(5))
def test_a_fault_in_any_write_leaves_the_earlier_run(
    earlier, monkeypatch, capsys, fault, status, number
):
    at_call(monkeypatch, "fsync", number, fault)
    assert command("run new.toml --out out") == status
    assert contents("out") == earlier
    for draft in Path("out").glob("unfinished-*"):
        assert str(draft) in capsys.readouterr().err
        assert gpcert.load(draft / "stability.gpcert").verdict == "proved"
    assert_agrees("out")


def test_a_kill_at_any_move_leaves_whole_files_and_no_false_summary(earlier, monkeypatch):
    usual, seen = os.replace, []

    def watched(source, target):
        usual(source, target)
        assert_agrees("out")
        seen.append(contents("out"))

    monkeypatch.setattr(os, "replace", watched)
    assert command("run new.toml --out out") == 0
    assert seen[:5] == [earlier] * 5
    assert all(state.get("report.html") != earlier["report.html"] for state in seen[5:])
    assert {path.name for path in Path("out").iterdir()} == set(earlier)


def test_ctrl_c_waits_for_the_files_to_be_moved(earlier, monkeypatch):
    at_call(monkeypatch, "replace", 6, ctrl_c)
    assert command("run new.toml --out out") == 130
    assert all(contents("out")[name] != old for name, old in earlier.items())
    assert_agrees("out")


def test_an_interrupted_section_does_not_displace_the_earlier_run(earlier, monkeypatch, capsys):
    usual = sections.analysis
    monkeypatch.setattr(
        sections,
        "analysis",
        lambda section, *rest: ctrl_c() if section == "invariant" else usual(section, *rest),
    )
    assert command("run new.toml --out out") == 130
    (draft,) = Path("out").glob("unfinished-*")
    assert (contents("out"), str(draft) in capsys.readouterr().err) == (earlier, True)
    assert set(contents(draft)) == {"stability.gpcert", "summary.json", "report.html"}


def test_a_result_that_the_new_run_lacks_is_set_aside(earlier):
    Path("new.toml").write_text(PROBLEM.format(rate=0.7))
    Path("out/notes.txt").write_text("mine")
    assert command("run new.toml --out out") == 0
    assert set(contents("out")) == {"stability.gpcert", "summary.json", "report.html", "notes.txt"}
    assert contents("out/earlier") == {"invariant.gpcert": earlier["invariant.gpcert"]}
    assert_agrees("out")


def test_nothing_that_was_set_aside_is_overwritten(earlier):
    Path("less.toml").write_text(PROBLEM.format(rate=0.7))
    for name in ("less", "new", "less", "old", "less"):
        assert command(f"run {name}.toml --out out") == 0
        if name == "new":
            second = contents("out")["invariant.gpcert"]
    kept = {"invariant.gpcert": earlier["invariant.gpcert"], "invariant-2.gpcert": second}
    assert contents("out/earlier") == kept


def test_a_sweep_and_a_run_set_each_other_aside(earlier):
    assert command("sweep old.toml --only stability --out out --scale domain.box=1") == 0
    swept, first = contents("out"), contents("out/1")
    assert set(swept) == {"sweep.json", "sweep.csv", "sweep.png"}
    assert contents("out/earlier") == earlier
    assert command("run new.toml --out out") == 0
    assert {path.name for path in Path("out").iterdir()} == {*earlier, "earlier"}
    assert (contents("out/earlier"), contents("out/earlier/1")) == (earlier | swept, first)


def test_the_users_files_stay_though_a_sweep_would_have_their_names():
    from matplotlib.figure import Figure

    Path("out").mkdir()
    Path("out/sweep.csv").write_text("mine")
    Figure().savefig("out/sweep.png")
    assert command("run new.toml --out out") == 0
    assert {"sweep.csv", "sweep.png"} < set(contents("out"))


def test_of_two_runs_at_once_one_wins_whole():
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(gpcert.run, ["old.toml", "new.toml"], ["out", "out"]))
    summary = json.loads(Path("out/summary.json").read_text())
    winner = ["old", "new"][[run.summary() for run in runs].index(summary)]
    assert f"gpcert report: {winner}" in Path("out/report.html").read_text(encoding="utf-8")
    assert_agrees("out")


def test_a_sweep_keeps_an_earlier_one_until_it_is_whole(monkeypatch):
    sweep = "sweep old.toml --only stability --out out --scale domain.box="
    assert command(f"{sweep}1,2") == 0
    before = contents("out"), contents("out/1"), contents("out/2")
    with monkeypatch.context() as patch:
        at_call(patch, "fsync", 0, ctrl_c)
        assert command(f"{sweep}3,4") == 130
    assert (contents("out"), contents("out/1"), contents("out/2")) == before
    assert command(f"{sweep}3") == 0
    assert (Path("out/2").exists(), contents("out/earlier/2")) == (False, before[2])


@pytest.mark.parametrize("line", ["stability new.toml", "invariant new.toml", "fit new.toml"])
def test_a_full_disk_keeps_the_earlier_file_and_prints_the_answer(monkeypatch, capsys, line):
    command(line.replace("new", "old") + " -o saved")
    capsys.readouterr()
    before = contents(".")
    at_call(monkeypatch, "fsync", 0, disk_full)
    assert command(f"{line} -o saved") == 2
    printed = capsys.readouterr()
    assert printed.out and "saved: cannot write: No space left" in printed.err
    assert contents(".") == before


def test_a_real_limit_on_file_size(earlier):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = process("run new.toml --out out", preexec_fn=limit, stdout=subprocess.PIPE)
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert (contents("out"), len(list(Path("out").iterdir()))) == (earlier, len(earlier))


def test_a_plain_kill_waits_for_the_file_in_hand():
    code = (
        "import os, signal; from gpcert._base.files import write_text;"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM); write_text('saved', 'whole')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert contents(".").keys() == {"old.toml", "new.toml", "saved"}


def test_a_reader_that_has_gone_does_not_stop_the_run():
    reader, writer = os.pipe()
    os.close(reader)
    assert process("run new.toml --out out", stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert len(contents("out")) == 4


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_or_closed_standard_output():
    with Path("/dev/full").open("w") as full:
        done = process("--version", stdout=full)
    assert done.returncode == 2
    assert done.stderr == "gpcert: standard output: cannot write: No space left on device\n"
    done = process("--version", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c_that_a_library_disguises_is_still_an_interrupt(monkeypatch, capsys):
    def load_problem(*_):
        try:
            ctrl_c()
        except KeyboardInterrupt as error:
            raise ImportError("a C extension failed to load") from error

    monkeypatch.setattr(gpcert, "load_problem", load_problem, raising=False)
    assert command("stability new.toml") == 130
    assert capsys.readouterr().err == "gpcert: interrupted\n"


def test_ctrl_c_in_a_finaliser_is_not_lost():
    code = """
import signal, gpcert
from gpcert.app.cli.process import main
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
gpcert.fit = lambda *_: Doomed() and None
main()
"""
    done = subprocess.run([sys.executable, "-c", code, "fit", "new.toml"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"gpcert: interrupted\n")


def test_writing_keeps_links_permissions_and_special_files():
    Path("real").touch(0o640)
    Path("link").symlink_to("real")
    write_text("link", "new")
    assert (Path("real").read_text(), stat.S_IMODE(Path("real").stat().st_mode)) == ("new", 0o640)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text("pipe", "new")
    assert (os.read(reader, 9), Path("pipe").is_fifo()) == (b"new", True)
    os.close(reader)


@pytest.mark.parametrize("out", ["old.toml", "old.toml/saved", "."])
def test_a_bad_place_is_refused_before_any_work(capsys, out):
    before = contents(".")
    assert command(f"stability new.toml -o {out}") == 2
    assert (capsys.readouterr().out, contents(".")) == ("", before)


@pytest.mark.parametrize("name", ["bistable.toml", "bistable.csv"])
def test_a_demo_never_overwrites_an_edited_file(capsys, name):
    from gpcert.app.demos.plants import PLANTS

    assert PLANTS["bistable"].write("demo") == PLANTS["bistable"].write("demo")
    Path("demo", name).write_text("mine")
    before = contents("demo")
    assert command("demo bistable --out demo") == 2
    assert (contents("demo"), f"{name}: already exists" in capsys.readouterr().err) == (
        before,
        True,
    )
