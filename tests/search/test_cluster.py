"""Real searches on a Dask cluster of worker processes, which listen on this machine only."""

import os
import sys
import tomllib
from concurrent.futures import Executor

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import SCALAR_PROBLEM, linear_problem, write_scalar_problem

import gpcert
from gpcert.app.cli import options
from gpcert.app.cli.process import run_command
from gpcert.model.questions.reach import ReachQuestion
from gpcert.search.reach import growth

# A failing cluster is only a warning, after which the work would be done here.
pytestmark = pytest.mark.filterwarnings("error:the workers failed")

LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
TUBES = {"target": {"box": [[-0.3, 0.3]]}, "horizon": 6, "probability": 0.9, "method": "tubes"}


def local_cluster(workers):
    # The scheduler serves a few pages even with no dashboard, so they are kept local too.
    pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, scheduler_kwargs=pages, **LOCAL)


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


class Deadly(Executor):
    """Its fifth task kills the first worker that takes it."""

    def __init__(self, client, marker):
        self.executor, self.marker, self.count = client.get_executor(), marker, 0

    def submit(self, function, *arguments):
        self.count += 1
        is_deadly, marker = self.count == 5, self.marker

        def serve(*arguments):
            if is_deadly and not marker.exists():
                marker.touch()
                os._exit(1)
            return function(*arguments)

        return self.executor.submit(serve, *arguments)


def saved(result, path):
    result.save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("section", "uncertainty"),
    [("stability", "redrawn"), ("stability", "fixed"), ("reach", "redrawn")],
)
def test_the_certificate_is_the_same_when_a_worker_dies(client, tmp_path, section, uncertainty):
    sections = tomllib.loads(SCALAR_PROBLEM)
    sections["model"] |= {
        "prior_mean": ["0.2 * x + 0.5 * x**3"],
        "data": {"x": [-1, -0.2, 0, 0.2, 1], "x_next": [-0.71, -0.04, 0, 0.04, 0.69]},
        "signal_std": [0.005],
        "noise_std": [0.005],
        "uncertainty": uncertainty,
    }
    sections["reach"] = TUBES | {"start": {"box": [[-1, 1]]}}
    problem, analysis = gpcert.make_problem(sections), getattr(gpcert, section)
    alone = analysis(problem)
    shared = analysis(problem, executor=Deadly(client, tmp_path / "died"))
    assert (tmp_path / "died").exists() and shared.volume > 2
    assert saved(shared, tmp_path / "shared") == saved(alone, tmp_path / "alone")


def test_tubes_that_walls_cut_give_the_same_certificate(client, tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "_MAX_EFFORT", 1e8)
    hole = gpcert.Box([-0.92, -0.02], [-0.88, 0.02])
    question = ReachQuestion(horizon=30, probability=0.9, avoid=(hole,), method="tubes")
    problem = linear_problem(np.array([[0.85, 0.27], [-0.27, 0.85]]), 0.001, reach=question)
    alone = gpcert.reach(problem)
    shared = gpcert.reach(problem, executor=Deadly(client, tmp_path / "died"))
    assert (tmp_path / "died").exists() and len(shared.tubes.cells.cuts)
    assert saved(shared, tmp_path / "shared") == saved(alone, tmp_path / "alone")
    gpcert.check(shared)


def test_a_sweep_by_address_gives_the_same_figures(client, tmp_path, capsys):
    words = ["sweep", str(write_scalar_problem(tmp_path)), "--vary", "model.rows=30,60"]
    words += ["--only", "stability", "--json"]
    assert run_command(words) == 0
    alone = capsys.readouterr().out
    assert run_command([*words, "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out == alone


def test_a_scheduler_with_no_workers_or_none_at_all_is_bad_input(monkeypatch, capsys):
    monkeypatch.setattr(options, "_PATIENCE_SECONDS", 2)
    with local_cluster(0) as cluster:
        words = ["stability", "problem.toml", "--scheduler", cluster.scheduler_address]
        assert run_command(words) == 2
        assert "it has no workers" in capsys.readouterr().err
    assert run_command(words) == 2
    assert "cannot connect" in capsys.readouterr().err


def test_a_missing_extra_is_named_in_one_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert run_command(["reach", "problem.toml", "--scheduler", "tcp://127.0.0.1:1"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "gpcert[dask]" in line
