"""How the time goes with more points, rows, states, cores and workers."""

import importlib.util
import time

import numpy as np

import gpcert
from benchmarks import reach
from benchmarks.harness import at_least, at_most, print_table
from benchmarks.wide.cases import QUADROTOR, SHORT_SCALES
from benchmarks.wide.inputs import Case, using

MILLION, PERCENT = 10**6, "{:.1%}"
GRID = Case("reactor", 250, "grid", changes={"reach": {"method": "grid"}})
SEARCHES = [
    ("stability", QUADROTOR),
    ("reach", GRID),
    ("reach", SHORT_SCALES),  # on a larger grid
    ("reach", QUADROTOR),  # by tubes
    ("invariant", SHORT_SCALES),
]


def many_points():
    case = Case("reactor", 250)
    case.command("stability")
    case.add_points(MILLION)
    yield "`query` on a million points, s", at_most(case.command("query").seconds, 3)
    yield "`contains`, million points a second", at_least(1 / case.call("query").json(), 5)


def many_rows():
    for plant, noise_std in [("reactor", [1e-6, 0.08]), ("unicycle", [0.008, 0.01])]:
        few, many = (
            Case(plant, n, changes={"model": {"noise_std": noise_std}}) for n in (250, 2500)
        )
        before, after = (case.call("stability").json() for case in (few, many))
        shares = " and ".join(PERCENT.format(case.share("stability")) for case in (few, many))
        label = f"{plant}: time of stability at 2,500 rows over 250, for shares of {shares}"
        yield label, at_most(after / before, 3)


def six_states():
    case = QUADROTOR
    search = case.command("stability")
    yield "quadrotor: share of the basin", at_least(case.share("stability"), 0.8, PERCENT)
    yield "quadrotor: seconds for that", at_most(search.seconds, 60)
    tubes = case.command("reach")
    result = gpcert.load(case.saved("reach"))
    points, probabilities = reach.truth(result.problem)
    good = points[probabilities >= result.question.probability][:200]
    result.query(good[:2])
    began = time.perf_counter()
    proved = np.mean(result.query(good)["inside"])
    yield "quadrotor: good starts that `query` proves at P ≥ 0.95", PERCENT.format(proved)
    yield "quadrotor: ms a start", 1000 * (time.perf_counter() - began) / len(good)
    yield "quadrotor: GB", at_most(max(search.peak_gb, tubes.peak_gb), 4)


def core_rows():
    for section, case in SEARCHES:
        one, first = case.call(section, cores=1), _written(case, section)
        two, second = case.call(section, cores=2), _written(case, section)
        ratio = at_least(one.json() / two.json(), 1.7)
        yield (
            section,
            case,
            one.json(),
            two.json(),
            ratio,
            one.seconds / two.seconds,
            first == second,
        )


def cluster_rows():
    from distributed import LocalCluster

    # The scheduler serves a few pages even with no dashboard, so they are kept local too.
    pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": pages}
    with LocalCluster(n_workers=2, threads_per_worker=1, env=using(1), **local) as workers:
        for name, case in [("stability", QUADROTOR), ("sweep", Case("reactor", 2500))]:
            alone, first = case.command(name, cores=1), _written(case, name)
            shared = case.command(name, "--scheduler", workers.scheduler_address, cores=1)
            ratio = alone.seconds / shared.seconds
            yield name, case, alone.seconds, shared.seconds, ratio, first == _written(case, name)


def _written(case: Case, name: str) -> list[bytes]:
    """The saved result, or all those of a sweep."""
    paths = sorted(case.folder.glob("sweep/*/*.gpcert")) if name == "sweep" else [case.saved(name)]
    return [path.read_bytes() for path in paths]


def sizes() -> None:
    rows = (row for part in (many_points, many_rows, six_states) for row in part())
    print_table("Large inputs", ["What", "Figure"], rows)


def cores() -> None:
    header = ["Search", "Input", "One core, s", "Two, s", "Speed-up", "With start-up", "Same file"]
    print_table("Two cores against one", header, core_rows())


def cluster() -> None:
    if importlib.util.find_spec("distributed"):
        header = ["Command", "Input", "One core, s", "Cluster, s", "Speed-up", "Same files"]
        print_table("A local Dask cluster of two one-core workers", header, cluster_rows())
