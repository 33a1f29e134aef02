"""From tables of every kind to transitions."""

import struct

import numpy as np
import pandas as pd
import pytest
import scipy.io

from gpcert._base.errors import InputError
from gpcert.io.logs.reading import LogKeys, read_transitions
from gpcert.io.problems.drafting import draft_problem

X, U = np.array([0.5, -1.25, 2.0, 1250.5]), np.array([1.0, 2.0, 3.0, 4.0])
STEPS = np.column_stack([X[:-1], U[:-1], X[1:]])
CLEAN = "x,u\n0.5,1\n-1.25,2\n2,3\n1250.5,4\n"


def log(data, **keys):
    return read_transitions(data, LogKeys.parse({"states": ["x"], "inputs": ["u"]} | keys))


def steps(data, **keys) -> np.ndarray:
    found = log(data, **keys)
    return np.hstack([found.rows, found.successors])


def written(folder, text: str):
    (folder / "log.csv").write_bytes(text.encode())
    return folder / "log.csv"


SPELLINGS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'x,u\n"0,5",1\n"-1,25",2\n2,3\n"1250,5",4\n',
    "spaces": "# " + CLEAN.replace(",", "   "),
    "title": "Rig 3, run of Monday, with x free\n\nRate:,10\n" + CLEAN,
    "units": CLEAN.replace("x,u\n", "x,u\nm,[V]\n"),
    "units in the header": CLEAN.replace("x,u", " X (m) , U [V]"),
    "blank lines and comments": CLEAN.replace("2\n", "2\n\n# valve opened\n \n") + ",\n,\n",
    "empty columns": CLEAN.replace(",", ",,").replace("\n", ",\n"),
    "delimiter after the data": "x,u\n" + CLEAN[4:].replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "notes": 'note,x,u\n"a, b;\nc",0.5,1\n,-1.25,2\nok,2,3\n,1250.5,4\nTotal,1251.75,10\n',
    "several delimiters after the data": "x,u\n" + CLEAN[4:].replace("\n", ",, \n"),
    "spaces, and units in the header": CLEAN.replace("x,u", "x (m),u [V]").replace(",", "  "),
    "the delimiter stated": "sep=;\n" + CLEAN.replace(",", ";"),
    "unfinished last line": CLEAN + "12",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_reads_the_same_however_it_is_spelled(tmp_path, spelling):
    np.testing.assert_array_equal(steps(written(tmp_path, SPELLINGS[spelling])), STEPS)
    assert log(tmp_path / "log.csv").dropped == (spelling == "unfinished last line")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "log.csv: the file is empty"),
        ("x,u\n", "no rows"),
        ("x,u\n1,2\n", "at least 2 rows"),
        ("1,2\n3,4\n", "no header"),
        ("xx,u\n1,2\n3,4\n", "no column 'x'; did you mean 'xx'"),
        ("x,u,x\n1,2,3\n1,2,3\n", "more than one column"),
        ("title\n\n" + CLEAN.replace("2,3", "two,3"), "line 6, column 'x': 'two' is not a number"),
        (CLEAN.replace(".", ","), "line 2 has more cells.*decimal commas"),
        ("x\tu\n1,250\t1\n2,500\t1\n", "line 2.*thousands separator"),
        ("x;u\n1.250;1,5\n2;1\n", "line 2.*thousands separator"),
        ("x,u\n1,\n2,\n", "'u' has the fewest finite values"),
        ('x,u,note\n1,2,ok\n1,2,"so\n1,2,ok\n', "line 3 opens a quote"),
        ("x\0,\0u\0", "UTF-16"),
        ("x u w\n1 2 3\n1 3\n1 2 3\n", "line 3 has fewer cells"),
        ("time,x,u\n3,1,1\n2,1,1\n1,1,1\n", "'time' runs backward"),
        ("x,u\n1e308,1\n1,1\n", "must be below 1e"),
        ("x,u\n1,2\n3,4,5\n", "line 3 has more cells"),
    ],
    ids=range(17),
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        log(written(tmp_path, text))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("suffix", ["mat", "npz"])
def test_arrays_may_be_stored_either_way_round(tmp_path, suffix, turned):
    arrays = {"y": np.array([U, 2 * X]), "u": U[None]}
    arrays = {name: array.T if turned else array for name, array in arrays.items()} | {"gain": 2}
    scipy.io.savemat(tmp_path / "log.mat", {"run": arrays})
    np.savez(tmp_path / "log.npz", **arrays)
    path = tmp_path / f"log.{suffix}"
    np.testing.assert_array_equal(steps(path, columns={"x": "y[1]/gain"}), STEPS)
    with pytest.raises(InputError, match="2 channels"):
        log(path, columns={"x": "y"})


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "log.npz", x=X.astype(object), u=U)
    with pytest.raises(InputError, match="pickle"):
        log(tmp_path / "log.npz")


def test_frames_parquet_and_workbooks(tmp_path):
    frame = pd.DataFrame({"X": X, "u": U})
    frame.to_parquet(tmp_path / "log.parquet")
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="log", startrow=2, startcol=1)
    for data in (frame, frame.set_index("u"), tmp_path / "log.parquet", tmp_path / "log.xlsx"):
        np.testing.assert_array_equal(steps(data), STEPS)


def test_two_sheets_with_the_columns_must_be_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"x": ["the level"], "u": ["the pump"]}).to_excel(book, sheet_name="about")
        for name in ("Run 1", "Run 2"):
            pd.DataFrame({"x": X, "u": U}).to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="the sheets 'Run 1', 'Run 2' all have the columns"):
        log(path)
    with pytest.raises(InputError, match="unknown sheet 'run 1'; did you mean 'Run 1'"):
        log(f"{path}#run 1")
    np.testing.assert_array_equal(steps([f"{path}#Run 1", f"{path}#Run 2"]), [*STEPS, *STEPS])
    assert 'states = ["x"]' in draft_problem(path)


def test_a_wrong_tag_in_a_mat_file_is_refused(tmp_path):
    scipy.io.savemat(path := tmp_path / "log.mat", {"x": X, "u": U})
    four_doubles = struct.pack("II", 9, 32)
    path.write_bytes(path.read_bytes().replace(four_doubles, struct.pack("II", 8, 32)))
    with pytest.raises(InputError, match="a damaged one"):
        log(path)


def test_a_header_in_another_encoding_is_named_as_the_cause(tmp_path):
    (tmp_path / "log.csv").write_bytes("Höhe;u\n1;2\n2;3\n".encode("cp1252"))
    with pytest.raises(InputError, match="not UTF-8"):
        log(tmp_path / "log.csv", states=["Höhe"])


def test_rows_never_pair_across_files_episodes_or_headers(tmp_path):
    both = np.vstack([STEPS, STEPS])
    np.testing.assert_array_equal(steps([{"x": X, "u": U}] * 2), both)
    np.testing.assert_array_equal(steps(written(tmp_path, ("\ufeff" + CLEAN) * 2)), both)
    joined = {"x": np.tile(X, 2), "u": np.tile(U, 2)}
    labels = np.array(["a", None, None, None, "b", "b", "b", "b"])
    np.testing.assert_array_equal(steps(joined | {"run": labels}, episode="run"), both)
    np.testing.assert_array_equal(steps(joined | {"t": np.tile(U, 2)}, time="t"), both)


@pytest.mark.parametrize("named", [{"time": "time"}, {}])
def test_jitter_is_kept_and_gaps_are_not(named):
    ticks = np.delete(np.arange(40.0), [10, 11, 30])
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(ticks))
    found = log({"Time (ms)": 20 * (ticks + jitter), "x": ticks, "u": ticks}, **named)
    assert (found.successors - found.rows[:, :1] == 1).all()
    assert (len(found.rows), found.dropped) == (34, 2)
    assert found.dt == pytest.approx(0.02, rel=0.02)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S", "%d/%m/%y %I:%M:%S %p"],
)
def test_dates_give_the_step_across_midnight(form):
    times = pd.date_range("2024-03-05 23:59:56", periods=4, freq="2s").strftime(form)
    found = log({"t": times, "x": X, "u": U}, time="t")
    assert (len(found.rows), found.dt) == (3, 2.0)


@pytest.mark.parametrize(
    "times",
    [
        ["12:59:56 PM", "12:59:58 PM", "1:00:00 PM", "1:00:02 PM"],
        ["05/03/2024 23:59:56", "05/03/2024 23:59:58", "06/03/2024", "06/03/2024 00:00:02"],
        ["[ms]", 0, 2000, 4000, 6000],
    ],
)
def test_other_spellings_of_time(tmp_path, times):
    cells = ["m,V"] * (len(times) - 4) + CLEAN.split()[1:]
    text = "t,x,u\n" + "".join(f"{time},{row}\n" for time, row in zip(times, cells, strict=True))
    found = log(written(tmp_path, text), time="t")
    assert (len(found.rows), found.dt) == (3, 2.0)


@pytest.mark.parametrize(
    ("first", "step", "unit"),
    [
        (45356.5, 2 / 86400, "days"),
        (739316.5, 2 / 86400, "days"),
        (1.7e12, 2e3, "ms"),
        (1.7e15, 2e6, "us"),
        (1.7e18, 2e9, "ns"),
    ],
)
def test_dates_as_bare_numbers_need_their_unit(first, step, unit):
    times = first + step * U
    with pytest.raises(InputError, match=rf"may not be seconds.*'t \({unit}\)'"):
        log({"t": times, "x": X, "u": U}, time="t")
    found = log({f"t ({unit})": times, "x": X, "u": U}, time="t")
    assert found.dt == pytest.approx(2, rel=1e-5)
    assert log({"t": times, "x": X, "u": U}, time="t", dt=2).dt == 2


@pytest.mark.filterwarnings("error")
def test_an_infinite_time_is_a_missing_one():
    assert log({"time": [0, 1, 2, np.inf], "x": X, "u": U}, time="time").dropped == 1
    assert len(log({"time": [0, np.inf], "x": X[:2], "u": U[:2]}).rows) == 1


def test_a_missing_value_loses_only_the_steps_that_touch_it():
    found = steps({"x": [0, 1, np.nan, 3, 4, 5], "u": [0, 0, 0, np.inf, 0, np.nan]})
    np.testing.assert_array_equal(found, [[0, 0, 1], [4, 0, 5]])


def test_every_averages_inputs_and_keeps_lags_exact():
    count = np.arange(13.0)
    columns = {"u": "volts", "speed": "diff(x)/0.5", "last_u": "lag(volts)"}
    keys = {"states": ["x", "speed", "last_u"], "columns": columns, "every": 3, "dt": 0.5}
    found = log({"x": count**2, "volts": count}, **keys)
    np.testing.assert_array_equal(found.rows, [[9, 18, 1, 4], [36, 54, 4, 7], [81, 90, 7, 10]])
    np.testing.assert_array_equal(found.successors[:, 2], found.rows[:, 3])
    assert found.dt == 1.5


@pytest.mark.parametrize(
    ("formula", "unit"), [("wrap(a, 0)", 1), ("wrap(a, 0)*180/pi", 180 / np.pi)]
)
def test_a_step_across_the_seam_is_not_a_jump(formula, unit):
    turning = np.angle(np.exp(0.5j * np.arange(40)))
    columns = {"x": formula, "u": "diff(x)"}
    found = steps({"a": turning}, columns=columns) / unit
    assert ((found[:, 0] >= 0) & (found[:, 0] < 2 * np.pi)).all()
    np.testing.assert_allclose(found[:, 2] - found[:, 0], 0.5)
    np.testing.assert_allclose(found[:, 1], 0.5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": {"x": "lagg(u)"}}, "did you mean 'lag'"),
        ({"columns": {"x": "a", "a": "b", "b": "a"}}, "no column 'a'"),
        ({"columns": {"x": "Level one"}}, "neither a formula.*nor a column"),
        ({"columns": {"x": "short + u"}}, "has 2 rows"),
        ({"next_states": ["x"], "every": 2}, "every cannot"),
        ({"every": 0}, "every must be"),
        ({"time": "x"}, "too irregular"),
    ],
    ids=range(7),
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        log({"x": [0, 1, 11, 111], "u": U, "short": [1, 2]}, **keys)


@pytest.mark.parametrize("between", [[[None, None]], [[None, None]] * 2, [["Total", 6]]])
@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_an_empty_row_or_a_total_separates_runs(tmp_path, suffix, every, between):
    frame = pd.DataFrame([[0, 0], [1, 0], [2, 0], *between, [7, 0], [8, 0], [9, 0]])
    save = frame.to_csv if suffix == "csv" else frame.to_excel
    save(path := tmp_path / f"log.{suffix}", header=["x", "u"], index=False)
    expected = [[0, 1], [1, 2], [7, 8], [8, 9]] if every == 1 else [[0, 2], [7, 9]]
    assert steps(path, inputs=[], every=every).tolist() == expected


def test_a_double_spaced_sheet_is_one_run(tmp_path):
    frame = pd.DataFrame({"x": X, "u": U}, index=[0, 2, 4, 6]).reindex(range(7))
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    np.testing.assert_array_equal(steps(tmp_path / "log.xlsx"), STEPS)


@pytest.mark.parametrize("before", [1, 300])
@pytest.mark.parametrize("delimiter", [";", "\t"])
@pytest.mark.parametrize("thousand", ["1,000", "1.000"])
def test_a_thousand_is_not_read_as_one(tmp_path, thousand, delimiter, before):
    text = "x;u\n" + "999;1\n" * before + f"{thousand};2\n"
    with pytest.raises(InputError, match=f"line {before + 2}.*thousands separator"):
        log(written(tmp_path, text.replace(";", delimiter)))


@pytest.mark.parametrize("mark", ",.")
def test_another_number_may_show_the_decimal_mark(tmp_path, mark):
    text = "x;u\n999;1\n" + "1,125;1\n" * 300 + "2;0,125\n"
    assert steps(written(tmp_path, text.replace(",", mark)))[0].tolist() == [999, 1, 1.125]


@pytest.mark.parametrize("form", [".4e", ".5f", ".2f"])
def test_a_last_number_that_was_cut_is_missing(tmp_path, form):
    text = "u,x\n" + "\n".join(f"1,{x:{form}}" for x in np.linspace(3, 0.191, 30))
    whole = steps(written(tmp_path, text + "\n"))
    np.testing.assert_array_equal(steps(written(tmp_path, text)), whole)
    for end in range(text.rindex("\n") + 2, len(text)):
        np.testing.assert_array_equal(steps(written(tmp_path, text[:end])), whole[:-1])


@pytest.mark.parametrize(
    "text",
    [
        "u,x\n1,0.25\n1,0.75\n1,0.5",
        "u,x\n1,1.5e-05\n1,0.123456\n1,0.125",
        "u,x,note\n1,0.25\n1,0.75,ok\n1,0.50",
    ],
)
def test_a_whole_file_needs_no_final_line_break(tmp_path, text):
    assert len(steps(written(tmp_path, text))) == 2


@pytest.mark.parametrize(
    "text",
    [
        "x;u\n45,000;68,964\n47,592;68,892\n",
        "n;x;u\n0;45,000;68,964\n5;47,592;68,892\n",
        "n\tx\tu\n995\t45,000\t68,964\n1000\t47,592\t68,892\n",
        "x\tu\tw\n45,000\t68,964\t1\n47,592\t68,892\t-0,034\n",
    ],
)
def test_three_decimals_after_a_comma_are_read(tmp_path, text):
    assert steps(written(tmp_path, text)).tolist() == [[45, 68.964, 47.592]]


@pytest.mark.parametrize("mark", ",.")
def test_an_ambiguous_mark_has_a_remedy(tmp_path, mark):
    path = written(tmp_path, f"time;x;u\n1000;999;1\n1005;1{mark}125;1\n")
    remedy = f'three digits follow.*decimal = "{mark}"'
    with pytest.raises(InputError, match=remedy):
        log(path)
    with pytest.raises(InputError, match=remedy):
        draft_problem(path)
    assert steps(path, decimal=mark).tolist() == [[999, 1, 1.125]]
