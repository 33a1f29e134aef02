"""Start-up, the first run, and what the report costs."""

import time

import gpcert
from benchmarks.harness import at_most, print_table, scratch, time_gpcert
from gpcert.app.demos.plants import PLANTS
from gpcert.results.page import report_html


def start_rows():
    yield "`gpcert --help`", at_most(time_gpcert("--help", repeats=3).seconds, 0.3, "{:.2f} s")
    empty_cache = {"GPCERT_CACHE_DIR": str(scratch("cache"))}
    demo = time_gpcert("demo", "--out", scratch("demo"), repeats=1, env=empty_cache)
    assert demo.status == 0
    yield "The first `gpcert demo`, compilation included", at_most(demo.seconds, 60, "{:.0f} s")


def report_rows():
    for name, plant in PLANTS.items():
        answers = gpcert.run(problem := plant.problem())
        began = time.perf_counter()
        page = report_html(problem, list(answers.outcomes.values()), name, [])
        seconds, megabytes = time.perf_counter() - began, len(page.encode()) / 1e6
        yield name, at_most(seconds, 5, "{:.1f} s"), at_most(megabytes, 5, "{:.2f} MB")


if __name__ == "__main__":
    print_table("Starting", ["Command", "Wall time"], start_rows())
    print_table("The report", ["Demo", "Time on top of the analyses", "Size"], report_rows())
