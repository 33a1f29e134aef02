import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from support import write_scalar_problem

import gpcert
from gpcert.analyses.sections import SECTIONS
from gpcert.model.gp.posterior import condition
from gpcert.report import outlines, svg
from gpcert.report.chart import PROVED, Mark
from gpcert.report.quality import error_exhibit
from gpcert.report.views import one_chart

PLANAR = {
    "model": {
        "states": ["$lower_$", "upper"],
        "prior_mean": {"A": [[0.5, 0.4], [0, 0.9]]},
        "noise_std": [0.05, 0.05],
    },
    "domain": {"box": [[-0.5, 0.5], [-2, 2]]},
    "stability": {"target": [0, 0]},
    "reach": {
        "target": {"center": [0, 0], "shape": [[8, 0], [0, 4]]},
        "avoid": [{"box": [[0.4, 0.5], [-2, 0]]}],
        "horizon": 4,
        "probability": 0.8,
    },
    "invariant": {"probability": 0.9, "method": "global"},
    "propagate": {"mean": [0, 1], "std": [0.05, 0.05], "horizon": 3},
    "stationary": {},
}


@pytest.fixture(scope="module")
def planar():
    return gpcert.run(gpcert.make_problem(PLANAR))


@pytest.mark.parametrize("section", SECTIONS)
def test_every_result_has_a_plot_a_table_and_a_notebook_view(planar, section):
    result, ax = planar[section], Figure().subplots()
    assert result.plot(ax=ax) is ax
    ax.figure.savefig(io.BytesIO())
    assert "$lower_$" in (ax.get_xlabel(), ax.get_ylabel())
    assert len(result.to_frame())
    assert "<svg" in result._repr_html_()
    assert len(repr(result)) < 200


def test_the_drawn_region_is_the_proved_one_on_either_order_of_axes(planar):
    result = planar["stability"]
    ax = result.plot(Figure().subplots(), states=["upper", "$lower_$"])
    points = result.problem.domain.sample(5000, np.random.default_rng(0))
    drawn = ax.patches[0].get_path().contains_points(points[:, ::-1])
    assert 0.1 < drawn.mean() < 0.9
    assert np.mean(drawn == result.contains(points)) > 0.995


def test_an_unknown_state_is_named(planar):
    with pytest.raises(gpcert.InputError, match="did you mean 'upper'"):
        planar["stability"].plot(Figure().subplots(), at={"uper": 0})


def test_tables_hold_the_results_figures(planar):
    reach, table = planar["reach"], planar["reach"].to_frame()
    points = table.index.to_frame().to_numpy()
    assert table.index.names == ["$lower_$", "upper"]
    assert np.array_equal(table["upper"], reach.stored_bounds(points)[2])
    assert np.array_equal(table["inside"], reach.contains(points))
    assert np.array_equal(
        planar["propagate"].to_frame()["upper_std"], planar["propagate"].std[:, 1]
    )


def test_an_ellipsoids_shadow_touches_its_extremes():
    shape = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 1.0]])
    window = gpcert.Box([-9] * 3, [9] * 3)
    edge = outlines.shadow(gpcert.Ellipsoid([1, 2, 3], shape), (2, 0), window)
    reach = np.sqrt(np.diag(np.linalg.inv(shape)))[[2, 0]]
    assert edge.max(axis=0) == pytest.approx([3, 1] + reach, abs=2e-3)


def test_an_outline_keeps_its_hole():
    inside = np.pad(np.zeros((4, 4), bool), 3, constant_values=True)
    paths = outlines.outline(inside, np.array([[0, 10], [0, 10]]))
    assert sorted(Path(path).contains_point((1, 5)) for path in paths) == [False, True]
    assert (np.vstack(paths).min(), np.vstack(paths).max()) == (0, 10)


def test_svg_puts_high_values_at_the_top():
    mark = Mark("", PROVED, [np.array([[0, 0], [1, 2], [np.nan, 0]])])
    assert svg.path_data(mark, np.array([[0, 1], [0, 2]])) == "M0 3100l4400 -3100"


@pytest.mark.parametrize("limits", [(-1, 1), (293.1, 293.2), (0, 3e-9), (-4e7, 1e6)])
def test_ticks_are_few_and_where_they_say(limits):
    ticks = svg.ticks(np.array(limits))
    assert 2 <= len(ticks) <= 8
    for along, text in ticks:
        value = float(text.replace("−", "-"))
        assert (value - limits[0]) / np.ptp(limits) == pytest.approx(along, abs=1e-3)


def test_left_out_errors_are_those_of_refitting(tmp_path):
    model = gpcert.load_problem(write_scalar_problem(tmp_path)).model
    gp = model.posteriors[0]
    mean, variance = condition(gp.kernel, gp.rows[1:], gp.targets[1:], 0.05**2).predict(gp.rows[:1])
    dots = one_chart(error_exhibit(model), model.states).layers[-1].paths[0]
    assert dots[0, 1] == pytest.approx((gp.targets[0] - mean[0]) / np.sqrt(variance[0] + 0.05**2))
