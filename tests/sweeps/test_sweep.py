import csv
import io
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from matplotlib.figure import Figure
from support import write_scalar_problem

import gpcert
from gpcert.app.cli.process import run_command
from gpcert.learning import fitting

LINEAR = {
    "model": {"states": ["=x"], "prior_mean": {"A": [[0.5]]}, "noise_std": [0.05]},
    "domain": {"box": [[-1, 1]]},
    "stability": {"target": [0]},
}
RATE = "model.prior_mean.A.0.0"


def test_the_figures_are_those_of_the_closed_form():
    rates = np.array([0.2, 0.5, 0.8])
    table = gpcert.sweep(LINEAR, {RATE: rates}).to_frame()
    assert list(table["stability"]) == ["proved"] * 3
    np.testing.assert_allclose(table["stability_volume"], 2, rtol=0.01)
    np.testing.assert_allclose(table["=x_std"], 0.05 / np.sqrt(1 - rates**2), rtol=1e-3)


def test_a_setting_that_fails_is_a_row():
    swept = gpcert.sweep(LINEAR, {RATE: ["=fast", 1.5, 0.5]})
    rows = list(csv.DictReader(io.StringIO(swept.describe())))
    assert [row["stability"] for row in rows] == ["failed", "refuted", "proved"]
    assert [row["stability_volume"] for row in rows[:2]] == ["", "0.0"]
    assert "must hold numbers" in rows[0]["note"] and not rows[2]["note"]
    assert rows[0][RATE] == "'=fast" and "'=x_std" in rows[0]
    assert swept.exit_status == 0
    panel = swept.plot(Figure()).axes[0]
    np.testing.assert_allclose(panel.lines[0].get_ydata(), [np.nan, 0, 2], rtol=0.01)


def test_a_model_is_fitted_once_for_each_setting_of_its_own(tmp_path, monkeypatch):
    sizes, fit_model = [], fitting.fit_model

    def counted(rows, *arguments, **keys):
        sizes.append(len(rows))
        return fit_model(rows, *arguments, **keys)

    monkeypatch.setattr(fitting, "fit_model", counted)
    vary = {"domain.box.0.1": [1, 2], "model.rows": [20, 60, 61], "model.confidence": [0.9, 0.99]}
    rows = gpcert.sweep(write_scalar_problem(tmp_path), vary, only=["stability"]).rows()
    assert sizes == [20, 60]
    assert [row["stability"] == "failed" for row in rows] == [r["model.rows"] == 61 for r in rows]
    assert "rows must be 1 to 60" in rows[-1]["note"]


def test_the_command_prints_the_table_and_saves_what_check_accepts(tmp_path, capsys):
    problem, out = write_scalar_problem(tmp_path), tmp_path / "out"
    words = ["sweep", problem, "--scale", "domain.box=0.5,1", "--only", "stability", "-o", out]
    assert run_command(list(map(str, words))) == 0
    assert capsys.readouterr().out == (out / "sweep.csv").read_text()
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    saved = gpcert.load(out / "2" / "stability.gpcert")
    gpcert.check(saved, gpcert.load_problem(problem))
    settings = json.loads((out / "sweep.json").read_text())["settings"]
    assert settings[1]["stability"]["volume"] == saved.volume > settings[0]["stability"]["volume"]


@pytest.mark.parametrize(
    ("vary", "only", "cause"),
    [
        ({"stability.targte": [0, 1]}, (), "did you mean 'target'"),
        ({"stability.target": [0]}, ["stationary"], "varied, but not run"),
        ({RATE: [0.5]}, ["stabilty"], "did you mean 'stability'"),
        ({RATE: 0.5}, (), "must be a list"),
    ],
)
def test_a_sweep_that_cannot_work_is_bad_input(vary, only, cause):
    with pytest.raises(gpcert.InputError, match=cause):
        gpcert.sweep(LINEAR, vary, only=only)


def test_ctrl_c_keeps_the_rows_that_were_finished(tmp_path):
    def interrupt(stage, fraction):
        if fraction > 0:
            signal.raise_signal(signal.SIGINT)

    swept = gpcert.sweep(
        LINEAR, {RATE: [0.2, 0.5]}, only=["stability"], out=tmp_path, progress=interrupt
    )
    assert [row["stability"] for row in swept.rows()] == ["proved", "not run"]
    assert swept.exit_status == 130
    assert (tmp_path / "sweep.csv").read_text() == swept.describe() + "\n"


def test_an_executor_gives_the_same_table():
    vary = {RATE: [0.2, 0.5, 1.5]}
    with ThreadPoolExecutor(2) as executor:
        shared = gpcert.sweep(LINEAR, vary, executor=executor)
    assert shared.summary() == gpcert.sweep(LINEAR, vary).summary()
