"""Each limit is stated in the manual as the code has it, and input past it is refused by name."""

from pkgutil import resolve_name

import numpy as np
import pytest
import scipy.io
import support
from saved.cases import KNOWN, LINEAR, learned

from gpcert._base.errors import InputError
from gpcert.io.logs.table_files import read_table
from gpcert.io.problems.problem_file import make_problem

# How each row of the manual's table begins, and the constants that it states.
STATED = {
    "The file": ["io.problems.problem_file:MAX_FILE_BYTES", "io.problems.problem_file:MAX_NESTING"],
    "States": ["model.dynamics:MAX_STATES"],
    "Inputs": ["model.dynamics:MAX_INPUTS"],
    "A formula": ["model.formula.syntax:MAX_LENGTH", "model.formula.syntax:MAX_NESTING"],
    "`horizon`": ["model.questions.reach:MAX_HORIZON"],
    "Sets": ["model.questions.reach:MAX_SETS"],
    "`runs`": ["model.questions.propagate:MAX_RUNS"],
    "Settings": ["design.sweeps.settings:MAX_SETTINGS"],
    "A table": [
        "io.logs.table_files:MAX_TABLE_BYTES",
        "io.logs.table:MAX_ROWS",
        "io.logs.table:MAX_COLUMNS",
    ],
    "Cells": ["io.logs.text_tables:MAX_CELLS", "io.logs.workbooks:MAX_CELLS"],
    "A line": ["io.logs.text_tables:MAX_LINE_LENGTH"],
    "A MAT file": ["io.logs.simulink:MAX_PARTS", "io.logs.simulink:MAX_NESTING"],
    "A LabVIEW": ["io.logs.labview:MAX_CHANNEL_LISTS"],
    "Signals": ["io.logs.long_tables:MAX_COLUMNS"],
    "`data`": ["io.logs.reading:MAX_TABLES", "io.logs.table:MAX_ROWS"],
    "`columns`": ["io.logs.reading:MAX_FORMULAS"],
    "`every`": ["io.logs.reading:MAX_EVERY"],
    "A lag": ["io.logs.columns:MAX_LAG"],
    "Rows of a GP": ["model.gp.posterior:MAX_ROWS"],
    "Terms": ["io.importers.algebra:MAX_TERMS"],
    "A network or": ["model.control.laws:MAX_UNITS", "model.control.laws:MAX_WEIGHTS"],
    "A network's": ["io.networks.layers:MAX_NETWORK_BYTES"],
    "`delay`": ["model.control.controller:MAX_DELAY"],
    "Unpacked": ["_base.archive:MAX_UNPACKED_BYTES", "_base.archive:MAX_MANIFEST_BYTES"],
}


def test_the_manual_states_the_limits_that_the_code_has():
    rows = (support.ROOT / "docs/limits.md").read_text(encoding="utf-8").splitlines()
    for start, names in STATED.items():
        [row] = [row for row in rows if f"| {start}" in row]
        for name in names:
            limit = resolve_name(f"gpcert.{name}")
            size = "1 GiB" if limit == 2**30 else f"{limit >> 20} MiB"
            assert f" {size if name.endswith('BYTES') else format(limit, ',')}" in row, name


MANY = [f"x{number}" for number in range(100_000)]
REACH = {"horizon": 1, "probability": 0.5}
WIDE = [{"weight": np.ones((10_001, 1))}, {"weight": np.ones((1, 10_001))}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": KNOWN | {"states": MANY, "prior_mean": "identity"}}, "1 to 16 states"),
        ({"model": KNOWN | {"inputs": MANY}}, "at most 8 inputs"),
        ({"model": KNOWN | {"prior_mean": ["x+" * 5000 + "x"]}}, "at most 10000 characters"),
        ({"model": KNOWN | {"prior_mean": ["(" * 60 + "x" + ")" * 60]}}, "more than 50 deep"),
        ({"model": KNOWN | {"noise_std": [1e60]}}, "noise_std holds 1e"),
        ({"domain": {"box": [[-1e60, 1]]}}, "must be below"),
        ({"domain": {"box": [[1, 1 + 1e-15]]}}, "too narrow"),
        ({"model": learned("exponential", noise_std=[1e-160])}, "noise_std is too small"),
        ({"controller": LINEAR | {"delay": 7}, "domain": {"box": [[-1e49, 1e49]] * 8}}, "volume"),
        ({"controller": LINEAR | {"delay": 16}}, "delay must be 0 to 15"),
        ({"controller": {"type": "network", "network": {"layers": WIDE}}}, "10000 units"),
        ({"reach": REACH | {"horizon": 100_001}}, "0 to 100000"),
        ({"reach": REACH | {"avoid": [{"box": [[0, 1]]}] * 201}}, "at most 200 sets"),
        ({"stationary": {"runs": 10**8}}, "runs must be"),
    ],
    ids=range(14),
)
def test_a_problem_past_a_limit_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        make_problem({"model": KNOWN, "controller": LINEAR, "domain": {"box": [[-1, 1]]}} | change)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x" + "\r" * 10_000_002, "10,000,000 rows"),
        (",".join(MANY[:10_001]) + "\n1\n", "10,000 columns"),
        (",".join(MANY[:10_000]) + "\n" + ("1," * 9999 + "1\n") * 9 + "1\n" * 20_000, "000 cells"),
        ("x\n" + "1" * 1_000_001, "1,000,000 characters"),
    ],
    ids=range(4),
)
def test_a_text_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text, newline="")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "log.csv", ["x0"])


@pytest.mark.parametrize("name", ["log.npz", "log.mat"])
def test_a_log_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name):
    np.savez_compressed(tmp_path / "log.npz", x=np.zeros(2**18))
    scipy.io.savemat(tmp_path / "log.mat", {"run": {"x": np.zeros(2**18)}}, do_compression=True)
    monkeypatch.setattr("gpcert._base.archive.MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / name)
