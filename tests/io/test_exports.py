"""Loggers' exports: each holds one run of a known plant, and must give exactly its steps."""

import tomllib

import fuzzing
import numpy as np
import pandas as pd
import pytest
import scipy.io
import support

from gpcert._base.errors import InputError
from gpcert.io.logs.reading import LogKeys, read_transitions
from gpcert.io.problems.drafting import draft_problem

COUNT = 200
T = 0.02 * np.arange(COUNT)
RANDOM = np.random.default_rng(0)
U = np.repeat(RANDOM.uniform(-2, 2, COUNT // 5), 5).round(6)


def response(inputs):
    x = np.zeros(len(inputs))
    for k in range(len(x) - 1):
        x[k + 1] = 0.9 * x[k] + 0.1 * inputs[k]
    return x.round(6)


X = response(U)
STEPS = np.column_stack([X[:-1], U[:-1], X[1:]])


def log(data, **keys):
    return read_transitions(data, LogKeys.parse({"states": ["x"], "inputs": ["u"]} | keys))


def steps(data, **keys):
    found = log(data, **keys)
    return np.hstack([found.rows, found.successors])


def assert_plant(data, expected=STEPS, dt=0.02, **keys):
    np.testing.assert_allclose(steps(data, **keys), expected, atol=1e-9)
    assert log(data, **keys).dt == pytest.approx(dt, rel=0.01)


def long(**signals):
    parts = [pd.DataFrame({"tag": tag, "time": t, "value": v}) for tag, (t, v) in signals.items()]
    return pd.concat(parts, ignore_index=True)


def sparse(**signals):
    parts = [pd.DataFrame({"time": t, tag: v}) for tag, (t, v) in signals.items()]
    return pd.concat(parts).groupby("time", as_index=False).first()


def saved(folder, content, name="log.csv", **options):
    if isinstance(content, str):
        (folder / name).write_text(content, encoding="utf-8")
    else:
        content.to_csv(folder / name, index=False, **options)
    return folder / name


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("alternating-rows", 299),
        ("one-signal-a-row", 299),
        ("scope", 299),
        ("segments", 297),
        ("simulink", 299),
    ],
)
def test_the_shared_exports(name, count):
    path = support.shared(f"cases/files/{name}.toml")
    keys = tomllib.loads(path.read_text())["model"]
    found = read_transitions(keys.pop("data"), LogKeys.parse(keys), path.parent)
    assert len(found.rows) == count
    assert np.linalg.lstsq(found.rows, found.successors, rcond=None)[0][:, 0] == pytest.approx(
        [0.9, 0.1], abs=1e-3
    )


ORDERS = {
    "by signal": lambda frame: frame,
    "by time": lambda frame: frame.sort_values("time"),
    "newest first": lambda frame: frame.sort_values("time", ascending=False),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "exported twice": lambda frame: pd.concat([frame, frame]).sort_values("time"),
}


@pytest.mark.parametrize("order", ORDERS)
def test_a_row_for_each_sample_in_any_order(tmp_path, order):
    frame = ORDERS[order](long(x=(T, X), u=(T, U), note=(T[::50], "fine")))
    assert_plant(saved(tmp_path, frame))
    assert_plant(saved(tmp_path, frame.to_csv(sep=";", index=False).replace(".", ",")))


def test_historians_own_columns(tmp_path):
    frame = long(x=(T, X), u=(T, U))
    stamps = pd.Timestamp("2025-03-01 23:50") + pd.to_timedelta((500 * frame.time).round(), "s")
    influx = {"": "", "result": "_result", "_start": str(stamps[0]), "_time": stamps}
    influx |= {"_value": frame.value, "_field": frame.tag, "_measurement": "rig"}
    notes = "#group,false,true,false,false,true,true\n#default,_result,,,,,\n"
    split = {"Date": stamps.dt.strftime("%m/%d/%Y"), "Time": stamps.dt.strftime("%H:%M:%S")}
    split |= {"Tagname": frame.tag, "Value": frame.value}
    unheard = {"Zeit": stamps, "Messstelle": frame.tag, "Messwert": frame.value}
    for text in (
        notes + pd.DataFrame(influx).to_csv(index=False),
        pd.DataFrame(split),
        pd.DataFrame(unheard),
    ):
        assert_plant(saved(tmp_path, text), dt=10)
    pd.DataFrame(split).to_excel(tmp_path / "log.xlsx", index=False)
    assert_plant(tmp_path / "log.xlsx", dt=10)


def test_bad_samples_are_missing_and_other_text_is_an_error(tmp_path):
    frame = long(x=(T, X), u=(T, U)).astype({"value": object}).assign(quality=192)
    frame.loc[10, "value"], frame.loc[COUNT + 20, "quality"] = "I/O Timeout", 0
    assert_plant(saved(tmp_path, frame), np.delete(STEPS, [9, 10, 20], axis=0))
    frame.loc[COUNT + 30, "value"] = "1.2.3"
    with pytest.raises(InputError, match=f"line {COUNT + 32}, column 'u': '1.2.3' is not"):
        log(saved(tmp_path, frame))


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (long(x=(T, X), u=(T, U)), {"states": ["value"], "inputs": []}, "mixes the signals"),
        (long(x=(T, X), uu=(T, U)), {}, "no column 'u'; did you mean 'uu'"),
        (long(x=(T, X), u=(T, U)).drop(columns="time"), {}, "the rows need times"),
        (long(x=(T.round(1), X), u=(T, U)), {}, "different values at the same time"),
        (long(x=(T % 2, X), u=(T, U)), {}, "time goes back 0 times for 'u', but 1"),
        (long(x=(np.cumsum(U**2 + 0.01), X), u=(T, U)), {}, "not sampled at a steady rate"),
        (long(x=(T, X), u=(T, U)).assign(unit=["m", "cm"] * COUNT), {}, "'x' has several units"),
        (sparse(x=(T, X), u=(T + 0.001, U)).drop(columns="time"), {}, "name the column of times"),
    ],
    ids=range(8),
)
def test_what_cannot_be_aligned_is_named(frame, keys, message):
    with pytest.raises(InputError, match=message):
        log(frame, **keys)


@pytest.mark.parametrize("layout", [long, sparse])
class TestSeparateTimes:
    def test_stamps_that_jitter_belong_together(self, layout):
        jitter = np.random.default_rng(1).uniform(-0.0015, 0.0015, (2, COUNT))
        assert_plant(layout(x=(T + jitter[0], X), u=(T + 0.001 + jitter[1], U)))

    def test_a_slower_input_is_held(self, layout):
        assert_plant(frame := layout(x=(T, X), u=(T[::5], U[::5])))
        assert "'u' has 40 samples, and is held" in log(frame).notes[0]

    def test_a_faster_input_is_averaged(self, layout):
        fast = RANDOM.normal(size=COUNT)
        means = fast.reshape(-1, 4).mean(axis=1)
        expected = np.column_stack([X[:-4:4], means[:-1], X[4::4]])
        assert_plant(layout(x=(T[::4], X[::4]), u=(T, fast)), expected, dt=0.08)

    def test_the_slowest_state_sets_the_rows(self, layout):
        found = log(layout(x=(T, X), y=(T[::5], -X[::5]), u=(T, U)), states=["x", "y"])
        np.testing.assert_array_equal(found.rows, np.column_stack([X, -X, U])[:-5:5])

    def test_lost_samples_are_not_filled_in(self, layout):
        frame = layout(
            x=(np.delete(T, 7), np.delete(X, 7)), u=(np.delete(T, 30) + 0.001, np.delete(U, 30))
        )
        assert_plant(frame, np.delete(STEPS, [6, 7, 30], axis=0))

    def test_an_input_that_moves_between_its_samples_is_not_held(self, layout):
        fast = np.random.default_rng(2).normal(size=COUNT)
        frame = layout(x=(T, response(fast)), u=(T[::5], fast[::5]))
        with pytest.raises(InputError, match=r"moves in between.*every = 5"):
            log(frame)
        assert log(frame, every=5).dt == pytest.approx(0.1)

    @pytest.mark.parametrize("share", [0.3, 0.5])
    def test_a_late_stamp_is_asked_about(self, layout, share):
        frame = layout(x=(T, X), u=(T + 0.02 * share, U))
        with pytest.raises(InputError, match=f"stamped {share:.0%} of a row after 'x'"):
            log(frame)
        assert_plant(frame, align="nearest")
        acting = share * U[:-2] + (1 - share) * U[1:-1]
        np.testing.assert_allclose(steps(frame, align="hold")[:, 1], acting)

    def test_states_read_at_different_times_are_asked_about(self, layout):
        frame, keys = layout(x=(T, X), y=(T + 0.008, -X), u=(T, U)), {"states": ["x", "y"]}
        with pytest.raises(InputError, match=r"'y' is read up to 40% of a row.*every = 4"):
            log(frame, **keys)
        for change, rows in (({"align": "nearest"}, X[:-1]), ({"every": 4}, X[:-4:4])):
            np.testing.assert_array_equal(log(frame, **keys | change).rows[:, 1], -rows)
        np.testing.assert_array_equal(log(frame, **keys, align="hold").rows[:, 1], -X[:-2])

    def test_runs_stay_apart_when_the_clock_restarts(self, layout):
        once = layout(x=(T, X), u=(T + 0.001, U))
        assert_plant(pd.concat([once, once]), np.vstack([STEPS, STEPS]))


def test_an_input_that_is_logged_on_change_holds_but_not_over_an_outage():
    changes = np.array([0, 3, 20, 27, 70, 72, 110, 150, 161])
    held = U[changes][np.searchsorted(changes, np.arange(COUNT), "right") - 1]
    x, on = response(held), (T[80] > T) | (T[100] <= T)
    expected = np.delete(np.column_stack([x[:-1], held[:-1], x[1:]]), range(79, 110), axis=0)
    assert_plant(long(x=(T[on], x[on]), u=(T[changes], U[changes])), expected)


def test_values_missing_at_random_are_not_held():
    is_lost = np.random.default_rng(3).random(COUNT) < 0.6
    assert_plant({"time": T, "x": X, "u": np.where(is_lost, np.nan, U)}, STEPS[~is_lost[:-1]])


def test_rows_of_other_topics_are_passed_over():
    assert_plant(sparse(x=(T, X), u=(T, U), battery=(T[::3] + 0.007, 12.0)))


def test_formulas_reach_signals_through_other_entries():
    columns = {"raw": "tank.level", "x": "raw/2", "last": "lag(u)"}
    frame = long(**{"tank.level": (T, 2 * X), "u": (T[::5], U[::5])})
    found = log(frame, columns=columns, states=["x", "last"])
    np.testing.assert_array_equal(found.rows, np.column_stack([X[1:-1], U[:-2], U[1:-1]]))


@pytest.mark.parametrize("times", [("Time", "Time"), ("x time", "u time"), ("X(x)", "X(u)")])
def test_a_time_before_each_signal(tmp_path, times):
    frame = pd.concat(map(pd.Series, (T, X, T[::5], U[::5])), axis=1)
    assert_plant(saved(tmp_path, frame, header=[times[0], "x", times[1], "u"]))


def test_paired_times_may_follow_their_signals_and_must_be_readable():
    table = {"note": ["ok"] * COUNT, "x": X, "x time": T, "u": U[::5], "u time": T[::5]}
    assert_plant(table)
    with pytest.raises(InputError, match="row 40, column 'u time': 'late'"):
        log(table | {"u time": [*T[:-5:5], "late"]})
    assert_plant({"time": T, "x": X, "wall_time": 1e9 + 3 * T, "u": U})


def test_paired_dates_share_their_origin():
    stamps = (pd.Timestamp("2025-03-01") + pd.to_timedelta(np.arange(COUNT), "s")).astype(str)
    table = {"x Time": stamps, "x": X, "u Time": stamps[10:], "u": U[10:]}
    assert_plant(table, STEPS[10:], dt=1)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_time_may_run_along_the_rows(tmp_path, suffix):
    frame = pd.DataFrame({"time": T, "x": X, "u": U}).T
    (frame.to_csv if suffix == "csv" else frame.to_excel)(tmp_path / f"log.{suffix}", header=False)
    assert_plant(tmp_path / f"log.{suffix}")


def rows(*columns, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


SCOPES = {
    "sequence": "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1.5e+00,2e-02,\n"
    + rows(range(COUNT), X, U),
    "step in the header": "CH1,CH2,t0 =-1.5e+00, tInc = 2e-02,\n" + rows(X, U),
    "settings": "Model,MSO54\nChannel,CH1,CH2\nVertical Units,V,V\nVertical Scale,0.5,0.5\n"
    "Sample Interval,0.02\n\nTIME,CH1,CH2\n" + rows(T, X, U),
    "units": "Source,CH1,CH2\nSecond,Volt,Volt\n" + rows(T, X, U),
    "numbered": "x-axis,1,2\nsecond,Volt,Volt\n" + rows(T, X, U),
}


@pytest.mark.parametrize("scope", SCOPES)
def test_oscilloscopes(tmp_path, scope):
    keys = tomllib.loads(draft_problem(saved(tmp_path, SCOPES[scope]), tmp_path))["model"]
    assert_plant(tmp_path / keys.pop("data"), **keys)


def lvm(segments, heading="X_Value\tx\tu\tComment", samples=100, steps=(0.02, 0.02)):
    text = "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\n***End_of_Header***\t\n"
    for at, body in enumerate(segments):
        stamp = f"10:00:{0.02 * at:05.2f}"
        text += (
            f"\t\nChannels\t2\t\t\nSamples\t{samples}\t{samples}\t\nDate\t2024/03/01\t2024/03/01\t\n"
            f"Time\t{stamp}\t{stamp}\t\nY_Unit_Label\tm\tV\t\nX_Dimension\tTime\tTime\t\n"
            f"X0\t0.0E+0\t0.0E+0\t\nDelta_X\t{steps[0]}\t{steps[1]}\t\n***End_of_Header***\t\t\t\n"
            f"{heading}\n{body}"
        )
    return text


def tabbed(*columns, size=COUNT):
    return [
        rows(*(c[at : at + size] for c in columns), delimiter="\t") for at in range(0, COUNT, size)
    ]


BLANKS, TWO_RUNS = [""] * COUNT, np.delete(STEPS, 99, axis=0)
SLOW = [*U[::5], *BLANKS[40:]]
LVMS = {
    "segments": (lvm(tabbed(T, X, U, size=100)), TWO_RUNS),
    "decimal commas": (lvm(tabbed(T, X, U, size=100)).replace(".", ","), TWO_RUNS),
    "commas between cells": (lvm(tabbed(T, X, U)).replace("\t", ","), STEPS),
    "no times": (lvm(tabbed(BLANKS, X, U, size=100)), TWO_RUNS),
    "no times and one header": (lvm(tabbed(BLANKS, X, U)), TWO_RUNS),
    "a header a sample": (lvm(tabbed(T, X, U, size=1), samples=1), STEPS),
    "a date a sample": (lvm(tabbed(0 * T, X, U, size=1), samples=1), STEPS),
    "comments": (lvm(tabbed(T, X, U, ['3" valve\topen', *BLANKS[1:]])), STEPS),
    "two rates": (lvm(tabbed(T, X, SLOW), samples=200, steps=(0.02, 0.1)), STEPS),
    "a time a channel": (
        lvm(tabbed(T, X, [*T[::5], *BLANKS[40:]], SLOW), "X_Value\tx\tX_Value\tu\tComment"),
        STEPS,
    ),
    "a segment a channel": (
        lvm(tabbed(T, X), "X_Value\tx") + lvm(tabbed(T, U), "X_Value\tu"),
        STEPS,
    ),
}


@pytest.mark.parametrize("keys", [{}, {"time": "X_Value"}])
@pytest.mark.parametrize("kind", LVMS)
def test_labview_text(tmp_path, kind, keys):
    text, expected = LVMS[kind]
    assert_plant(saved(tmp_path, text, "log.lvm"), expected, **keys)


def test_labview_names_the_line_of_a_bad_cell(tmp_path):
    text = LVMS["segments"][0].replace(f"\t{X[150]}\t", "\t0.1x\t")
    line = text[: text.index("0.1x")].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}, column 'x': '0.1x'"):
        log(saved(tmp_path, text, "log.lvm"))


def test_labview_binary(tmp_path):
    nptdms = pytest.importorskip("nptdms")
    with nptdms.TdmsWriter(path := tmp_path / "log.tdms") as writer:
        for x, u in zip(np.split(X, 2), np.split(U[::5].copy(), 2), strict=True):
            level = nptdms.ChannelObject("rig", "x", x, {"wf_increment": 0.02, "unit_string": "m"})
            writer.write_segment(
                [level, nptdms.ChannelObject("rig", "u", u, {"wf_increment": 0.1})]
            )
    assert_plant(path)
    assert log(path).labels["x"].units == {"m"}


def structure(times, **signals):
    fields = [("values", object), ("label", object)]
    entries = [(np.asarray(values), label.strip("_")) for label, values in signals.items()]
    return {
        "time": times[:, None],
        "signals": np.array(entries, fields)[None],
        "blockName": "Scope",
    }


@pytest.fixture(params=["v7", "v7.3"])
def mat(request, tmp_path):
    """Saves variables with SciPy, or with mat-io for version 7.3 and for objects."""

    def as_struct(value):
        if not isinstance(value, dict):
            return value
        struct = np.empty((1, 1), [(name, object) for name in value])
        struct[0, 0] = tuple(map(as_struct, value.values()))
        return struct

    def save(has_objects=False, **variables):
        if request.param == "v7" and not has_objects:
            scipy.io.savemat(tmp_path / "log.mat", variables)
        else:
            variables = {name: as_struct(value) for name, value in variables.items()}
            pytest.importorskip("matio").save_to_mat(tmp_path / "log.mat", variables, request.param)
        return tmp_path / "log.mat"

    return save


def test_simulink_structures(mat):
    assert_plant(mat(scope=structure(T, **{"<x>": X, "u": U})))
    assert_plant(mat(x=structure(T, _=X), u=structure(T[::5], _=U[::5])))
    assert_plant(mat(out=structure(T, _=X, __=U)), columns={"x": "out_1", "u": "out_2"})
    matrices = structure(T, y=np.array([[X], [U]]))
    assert_plant(mat(out=matrices), columns={"x": "y[0]", "u": "y[1]"})
    assert_plant(mat(tout=T, yout=structure(T[:0], x=X, u=U)))
    assert_plant(mat(sensor={"time": T, "x": X}, drive={"time": T[::5], "u": U[::5]}))


def test_a_name_in_two_structs_needs_its_path(mat):
    path = mat(first=structure(T, x=X, u=U), second=structure(T, x=-X, u=-U))
    with pytest.raises(InputError, match=r"could be 'x': 'first\.x', 'second\.x'"):
        log(path)
    assert_plant(path, -STEPS, columns={"x": "second.x", "u": "second.u"})


def test_a_variable_step_is_not_taken_for_a_fixed_one(mat):
    times = np.sort(np.concatenate([T, T[:-1] + RANDOM.uniform(0.002, 0.018, COUNT - 1)]))
    x, u = np.interp(times, T, X), U[np.searchsorted(T, times, "right") - 1]
    with pytest.raises(InputError, match="not sampled at a steady rate"):
        log(path := mat(out=structure(times, x=x, u=u)))
    np.testing.assert_allclose(steps(path, dt=0.02), STEPS, atol=1e-9)
    assert_plant(mat(x=structure(times, _=x), u=structure(T, _=U)))


def test_matlab_objects(mat):
    opaque = pytest.importorskip("matio.utils").MatlabOpaque

    def series(values, **timing):
        timing = {name: np.atleast_2d(value) for name, value in timing.items()}
        clock = opaque({"Units": np.array(["seconds"]), **timing}, "tsdata.timemetadata")
        return opaque({"Data_": values[:, None], "TimeInfo": clock}, "timeseries")

    x, u = series(X, Time_=T[:, None]), series(U[::5], Length=40.0, Start_=0.0, Increment_=0.1)
    assert_plant(mat(True, x=x, u=u))
    elements = np.empty((1, 2), object)
    for at, (name, values) in enumerate({"x": x, "u": u}.items()):
        properties = {"Name": np.array([name]), "Values": values}
        elements[0, at] = opaque(properties, "Simulink.SimulationData.Signal")
    storage = opaque({"Elements": elements}, "Simulink.SimulationData.Storage.RamDatasetStorage")
    assert_plant(
        mat(True, logsout=opaque({"Storage_": storage}, "Simulink.SimulationData.Dataset"))
    )
    times = pd.Index((20 * np.arange(COUNT)).astype("m8[ms]"), name="Time")
    assert_plant(mat(True, rig=pd.DataFrame({"x": X, "u": U}, index=times)))
    assert_plant(mat(True, rig=pd.DataFrame({"time": T, "x": X, "u": U})))


def test_a_missing_extra_is_named(mat, monkeypatch):
    path = mat(True, rig=pd.DataFrame({"x": X, "u": U}))
    monkeypatch.setattr("gpcert.io.logs.matlab.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"gpcert\[matlab\]"):
        log(path)


def test_version_7_3_is_bounded_and_reads_no_other_file(tmp_path):
    matio, h5py = pytest.importorskip("matio"), pytest.importorskip("h5py")
    matio.save_to_mat(path := tmp_path / "log.mat", {"x": X, "u": U})
    with h5py.File(path, "a") as file:
        file.create_dataset("huge", (2**28,), float, chunks=True)
    with pytest.raises(InputError, match="unpacks to more"):
        log(path)
    with h5py.File(path, "a") as file:
        del file["huge"]
        file["link"] = h5py.ExternalLink(str(tmp_path / "other.mat"), "x")
    with pytest.raises(InputError, match="a damaged one"):
        log(path)


def test_numbered_channels_and_a_long_title_leave_a_plain_table_alone(tmp_path):
    stamps = [f"10:00:{time:05.2f}" for time in T]
    text = "# gains" + " 1" * 300 + "\ntime,1,2\n" + rows(stamps, X, U)
    assert_plant(saved(tmp_path, text), columns={"x": "1", "u": "2"})


@pytest.mark.parametrize("kind", ["segments", "two rates", "a date a sample", "long", "sparse"])
def test_damaged_text_is_read_or_refused(tmp_path, kind):
    signals = {"x": (T[:30], X[:30]), "u": (T[:30] + 0.001, U[:30])}
    texts = {name: text for name, (text, _) in LVMS.items()}
    texts |= {layout.__name__: layout(**signals).to_csv() for layout in (long, sparse)}
    path, faults = tmp_path / "log.txt", fuzzing.Faults()
    for damage, content in fuzzing.damaged(texts[kind].encode()[:1500], 40):
        path.write_bytes(content)
        faults.try_each(damage, [lambda: log(path), lambda: draft_problem(path)])
    faults.assert_none()
