"""Logs that are well formed but say too little, from the command line."""

import numpy as np
import pandas as pd
import pytest
from saved import cases

from gpcert.app.cli.process import run_command

PROBLEM = """
[model]
data = "log.csv"
states = ["x"]
inputs = ["u"]
next_states = ["x_next"]
[controller]
type = "linear"
gain = [[-0.5]]
[stability]
"""
LOG = pd.DataFrame(cases.log(40))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("log", "status", "message"),
    [
        (LOG[:0], 2, "log.csv: the table has no rows"),
        (LOG[:1].assign(x=-1.0, x_next=1.0), 1, "data_size"),
        (LOG[:2], 1, "data_size"),
        (LOG.assign(x=0.0, x_next=0.0), 2, "'x' is constant in the data"),
        (LOG.assign(u=0.5), 1, "excitation"),
        (LOG.assign(u=np.nan), 2, "'u' has the fewest finite values"),
        (LOG.assign(x=np.inf), 2, "'x' has the fewest finite values"),
        (LOG * 1e60, 2, "log.csv: the data holds"),
    ],
    ids=range(8),
)
def test_the_cause_is_named(tmp_path, capsys, log, status, message):
    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "problem.toml").write_text(PROBLEM)
    assert run_command(["stability", str(tmp_path / "problem.toml")]) == status
    assert message in capsys.readouterr().err
