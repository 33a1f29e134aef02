"""The length of a log's step, and the units of its columns."""

import ntpath
import os
import tomllib

import numpy as np
import pandas as pd
import pytest

from gpcert._base.errors import InputError
from gpcert.io.logs.reading import LogKeys, read_transitions
from gpcert.io.problems.drafting import draft_problem
from gpcert.io.problems.model_section import ModelKeys

TICKS = np.arange(12.0)
X, U = np.sin(TICKS), np.cos(3 * TICKS)
SIGNALS = {"x": X, "u": U}


def log(data, **keys):
    return read_transitions(data, LogKeys.parse({"states": ["x"], "inputs": ["u"]} | keys))


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("TimeUS", 1e-6),
        ("Time (µs)", 1e-6),
        ("time_micro_sec", 1e-6),
        ("Time (msecs)", 1e-3),
        ("Time (in ms)", 1e-3),
        ("Time\uff08ms\uff09", 1e-3),
        ("time_mSec", 1e-3),
        ("time/ms", 1e-3),
        ("TIME [MS]", 1e-3),
        ("timestamp_ns", 1e-9),
        ("time_s", 1),
        ("Time (minute)", 60),
    ],
)
@pytest.mark.parametrize("is_named", [True, False])
def test_a_known_unit_gives_seconds(header, unit, is_named):
    found = log({header: 20 * TICKS} | SIGNALS, time=header if is_named else None)
    assert (found.dt, found.dt_in_seconds) == (pytest.approx(20 * unit), True)


@pytest.mark.parametrize(
    "header",
    ["time", "h", "t (\ufffds)", "t_\ufffds", "t (?s)", "t (Âµs)", "t (0.1 s)", "t_10_ms", "t (m)"],
)
def test_any_other_unit_does_not(header):
    found = log({header: 20 * TICKS} | SIGNALS, time=header)
    assert (found.dt, found.dt_in_seconds) == (20, False)


@pytest.mark.parametrize(("formula", "in_seconds"), [("ticks/50", True), ("ticks - 3", False)])
def test_only_a_formula_that_scales_gives_seconds(formula, in_seconds):
    found = log({"ticks": TICKS} | SIGNALS, time="t", columns={"t": formula})
    assert found.dt_in_seconds == in_seconds


@pytest.mark.parametrize(("header", "seconds"), [("time", None), ("time (ms)", 0.02)])
def test_the_model_knows_whether_its_step_is_in_seconds(tmp_path, header, seconds):
    keys = {"states": ["x"], "inputs": ["u"], "lengthscales": [[1, 1]]}
    keys |= {"signal_std": [1], "noise_std": [0.1]}
    model = ModelKeys.parse(keys | {"data": {header: 20 * TICKS} | SIGNALS}).model(tmp_path, None)
    assert model.step_seconds == pytest.approx(seconds)
    assert model.may_step_by(0.02)
    assert model.may_step_by(20) == (seconds is None)
    assert not model.may_step_by(0.2)


@pytest.mark.parametrize("keys", [{}, {"time": "time"}, {"every": 2}, {"next_states": ["next"]}])
@pytest.mark.parametrize("header", ["time", "Time (s)"])
def test_dt_must_not_contradict_the_time(header, keys):
    table = {header: 0.01 * TICKS, "next": np.roll(X, -1)} | SIGNALS
    with pytest.raises(InputError, match=r"dt is 0\.1 s, but the rows of '.ime.*' are 0\.01 "):
        log(table, dt=0.1, **keys)
    assert log(table, dt=0.01, **keys).dt == 0.01 * keys.get("every", 1)


@pytest.mark.parametrize("spacing", [0.02, 20, 20_000, 1])
def test_dt_gives_a_bare_time_its_unit(spacing):
    found = log({"time": spacing * TICKS} | SIGNALS, dt=0.02)
    assert (found.dt, found.dt_in_seconds) == (0.02, True)


def test_the_times_of_separate_steps_say_nothing_of_their_length():
    assert log({"time": 5 * TICKS, "next": X / 2} | SIGNALS, next_states=["next"]).dt is None


def test_logs_share_one_step():
    first = {"Time (s)": 0.02 * TICKS} | SIGNALS
    assert log([first, {"Time (ms)": 20 * TICKS} | SIGNALS]).dt == pytest.approx(0.02)
    with pytest.raises(InputError, match=r"'Time \(s\)' of table 1 .*0\.02 s.*'Time \(ticks\)'"):
        log([first, {"Time (ticks)": 20 * TICKS} | SIGNALS])


@pytest.mark.parametrize("keys", [{}, {"states": ["y"], "columns": {"y": "2*x"}}])
@pytest.mark.parametrize(("one", "other"), [("V", "mV"), ("mW", "MW"), ("°C", "°F"), ("s", "ms")])
def test_logs_in_different_units_are_refused(one, other, keys):
    tables = [{header: X, "u": U} for header in ("x", f"x ({one})", f"X [{other}]")]
    with pytest.raises(InputError, match=rf"2 has 'x \({one}\)', but table 3 has 'X \[{other}\]'"):
        log(tables, **keys)


def test_a_unit_under_the_header_counts(tmp_path):
    (path := tmp_path / "log.csv").write_text("x,u\nm,mA\n1,2\n3,4\n")
    with pytest.raises(InputError, match=r"'u' in mA, but table 2 has 'u \(A\)'"):
        log([path, {"x (m)": X, "u (A)": U}])


@pytest.mark.parametrize("header", ["x", "x (v)", "X [ Volts ]", "x (-)"])
def test_one_unit_may_be_spelled_in_several_ways(header):
    tables = [{"x (V)": X, "u": U, "spare (V)": U}, {header: X, "u": U, "spare (mV)": U}]
    assert len(log(tables).rows) == 22


def test_next_states_have_the_units_of_the_states():
    table = {"x (V)": X, "next (mV)": 500 * X, "u": U}
    with pytest.raises(InputError, match=r"'x \(V\)' and of its next state, 'next \(mV\)'"):
        log(table, next_states=["next"])
    converted = log(table, next_states=["y"], columns={"y": "next/1000"})
    indexed = log({"x(k)": X, "x(k+1)": X / 2, "u": U}, states=["x(k)"], next_states=["x(k+1)"])
    np.testing.assert_allclose(converted.successors, indexed.successors)


def test_a_draft_finds_the_time_by_its_name_and_unit(tmp_path):
    pd.DataFrame({"TimeUS": 2e4 * TICKS} | SIGNALS).to_csv(tmp_path / "log.csv", index=False)
    model = tomllib.loads(draft_problem(tmp_path / "log.csv", tmp_path))["model"]
    assert (model["data"], model["time"], model["states"]) == ("log.csv", "TimeUS", ["x"])


def test_a_draft_gives_the_whole_path_of_a_log_on_another_drive(tmp_path, monkeypatch):
    pd.DataFrame(SIGNALS).to_csv(path := tmp_path.resolve() / "log.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda to, at: ntpath.relpath(f"D:{to}", f"C:{at}"))
        draft = draft_problem(path, tmp_path)
    assert tomllib.loads(draft)["model"]["data"] == path.as_posix()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("W", "Watt"),
        ("kW", "kilowatts"),
        ("rad/s", "radians per second"),
        ("m/s²", "m/sec^2"),
        ("N·m", "Nm"),
        ("°F", "deg F"),
        ("rpm", "rev/min"),
        ("L/min", "litres/minute"),
        ("µA", "uA"),
    ],
)
def test_usual_spellings_agree(one, other):
    assert len(log([{f"x ({unit})": X, "u": U} for unit in (one, other)]).rows) == 22


def minutes(form):
    return [form % divmod(5 * tick + 40, 60) for tick in range(12)]


CLOCKS = {
    "t (s)": 5 * TICKS,
    "Elapsed time (s)": 5 * TICKS,
    "Zeit [Sek]": 5 * TICKS,
    "Since start [ms]": 5000 * TICKS,
    "Time": minutes("%02d:%02d,0"),
    "Time (mm:ss)": minutes("%d:%02d"),
    "When": minutes("2024-01-31 13:%02d:%02d"),
}


@pytest.mark.parametrize("header", CLOCKS)
def test_a_fit_and_a_draft_find_the_same_time(tmp_path, header):
    table = pd.DataFrame({header: CLOCKS[header]} | SIGNALS)
    table.to_csv(path := tmp_path / "log.csv", sep=";", decimal=",", index=False)
    assert (log(path).dt, log(path).dt_in_seconds) == (pytest.approx(5), True)
    model = tomllib.loads(draft_problem(path, tmp_path))["model"]
    assert (model["time"], model["states"]) == (header, ["x"])
    with pytest.raises(InputError, match="runs backward"):
        log(table[::-1])


@pytest.mark.parametrize(("header", "step"), [("Time", (5, False)), ("Time (hh:mm)", (300, True))])
def test_two_fields_may_be_hours_and_minutes(header, step):
    found = log({header: minutes("%02d:%02d")} | SIGNALS)
    assert (found.dt, found.dt_in_seconds) == step


@pytest.mark.parametrize(
    "other",
    [
        {"t": TICKS},
        {"T (°C)": 5 * TICKS},
        {"Delay (s)": 2 + X},
        {"Time left (s)": 60 - 5 * TICKS},
        {"x": None, "x (s)": 5 * TICKS},
    ],
)
def test_other_columns_are_not_the_time(other):
    table = {name: column for name, column in (SIGNALS | other).items() if column is not None}
    assert (log(table).dt, log(table).dropped) == (None, 0)


@pytest.mark.parametrize("is_sideways", [False, True])
@pytest.mark.parametrize("row", [1, 6])
@pytest.mark.parametrize("header", ["t (s)", "Time", "When"])
def test_an_unreadable_time_costs_only_its_own_steps(tmp_path, header, row, is_sideways):
    table = pd.DataFrame({header: list(map(str, CLOCKS[header]))} | SIGNALS)
    table.loc[row, header] = "ERR"
    path, options = tmp_path / "log.csv", {"index": is_sideways, "header": not is_sideways}
    (table.T if is_sideways else table).to_csv(path, **options)
    assert (log(path).dt, log(path).dropped) == (pytest.approx(5), 2)
    with pytest.raises(InputError, match="'ERR' is not a"):
        log(path, time=header)


@pytest.mark.parametrize(
    ("name", "formula"), [("t_min", "time/60000"), ("t_ms", "time - 3"), ("t_min", "time")]
)
def test_the_name_of_a_formula_gives_its_unit(name, formula):
    found = log({"Time (ms)": 5000 * TICKS} | SIGNALS, time=name, columns={name: formula})
    assert (found.dt, found.dt_in_seconds) == (pytest.approx(5), True)
