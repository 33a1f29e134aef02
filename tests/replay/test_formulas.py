"""The ranges, lines and affine forms of a graph's nodes, and their bounds over all states."""

import numpy as np
import pytest
from replay import truth
from replay.rigorous import CORNERS, between, exact, scattered, trials, within

from gpcert.model.control.controller import Controller
from gpcert.model.control.laws import LinearLaw
from gpcert.model.formula.graph import COS, EXP, LOG, POWER, SIN, TANH, Graph
from gpcert.proof.arithmetic import elementary
from gpcert.proof.arithmetic.elementary import clip_line, interval_product, ranges, smooth_line
from gpcert.proof.arithmetic.rounding import LIBRARY_ERROR
from gpcert.proof.arithmetic.zonotope import measure_spans
from gpcert.proof.enclosure import affine, global_bounds

SMOOTH = [(SIN, 0), (COS, 0), (TANH, 0), (EXP, 0), (LOG, 0), (POWER, 3), (POWER, 0.1), (POWER, -1)]
STEP = 2.0**-70


def random_interval(random):
    low = 10 ** random.uniform(-3, 1.3)
    return low, low * (1 + random.choice([0, 1e-9, 1e-3, 1]))


@pytest.mark.parametrize(("op", "power"), SMOOTH)
def test_ranges_hold_values_and_slopes(op, power):
    for random in trials(30):
        low, high = random_interval(random)
        values, slopes, _ = ranges(op, power, low, high)
        for t in exact([low, high]):
            value = truth.smooth(op, power, t)
            assert between(values[0], value, values[1])
            assert between(slopes[0], (truth.smooth(op, power, t + STEP) - value) / STEP, slopes[1])


@pytest.mark.parametrize(("op", "power"), SMOOTH)
def test_lines_hold_smooth_functions(op, power):
    far = [(t, t) for t in np.geomspace(1e3, 1e9, 4) if op in (SIN, COS)]
    for low, high in [*map(random_interval, trials(12)), *far]:
        (slope, bias, error), _ = smooth_line(op, power, low, high)
        for t in exact([low, 0.5 * (low + high), high]):
            assert within(truth.smooth(op, power, t), t * slope + bias, error)


def test_a_wave_allows_for_a_library_that_is_no_better_than_assumed():
    low, high = elementary._wave_range(0.0, 1 - LIBRARY_ERROR, 1e-20)
    assert between(low, truth.smooth(SIN, 0, exact(1e-20)), high)


@pytest.mark.parametrize("loose", [0, 1])
def test_a_line_holds_with_any_valid_ranges(loose, monkeypatch):
    def lopsided(*arguments):
        found = list(ranges(*arguments))
        found[loose] = found[loose][0], found[loose][1] + 0.1
        return found

    monkeypatch.setattr(elementary, "ranges", lopsided)
    (slope, bias, error), _ = smooth_line(EXP, 0, 0.0, 0.1)
    for t in exact([0.0, 0.1]):
        assert within(truth.smooth(EXP, 0, t), t * slope + bias, error)


def test_products_and_clips():
    for random in trials(40):
        low, floor, ceiling, high = np.sort(scattered(random, -2, 2, 4))
        least, most = interval_product((low, high), (floor, ceiling))
        assert between(least, np.outer(exact([low, high]), exact([floor, ceiling])), most)
        (slope, bias, error), _ = clip_line(floor, ceiling, low, high)
        for t in exact([low, floor, ceiling, high]):
            assert within(truth.clip(floor, ceiling, t), t * slope + bias, error)


def test_products_that_underflow():
    for sign in (-1, 1):
        least, most = interval_product((sign * 1e-200,) * 2, (1e-200,) * 2)
        assert between(least, sign * exact(1e-200) ** 2, most)


def forms_of(graph, symbols, ranged, center, generators):
    packed, count = affine.pack_graph(graph, symbols, ranged), len(generators)
    forms, spans = np.zeros((len(graph.nodes), affine.SLOPES + len(packed.columns))), np.zeros(2)
    measure_spans(packed.axes, generators, count, count, spans)
    assert affine.begin_variables(packed, forms, center, spans, np.outer([-np.inf, np.inf], [1, 1]))
    assert affine.enclose_nodes(packed, forms, generators, count, count)
    return forms


def test_a_range_holds_generators_that_vanish_from_their_sum():
    graph = Graph(2)
    node, generators = graph.linear([0, 1], [1, 1]), np.array([[1.0, 0], *[[1e-16, 0]] * 50])
    form = forms_of(graph, [], [node], np.zeros(2), generators)[node]
    assert between(form[affine.LOW], exact(generators).sum(), form[affine.HIGH])


def random_graph(random, size):
    graph = Graph(2)
    mixed = graph.linear([0, 1], size * random.standard_normal(2), size * random.standard_normal())
    for source in (graph.uncertain(0.1), graph.product(0, 1), graph.relu(mixed)):
        graph.linear([mixed, source], size * random.standard_normal(2))
    return graph


@pytest.mark.parametrize("size", [1.0, 1e-170])
def test_forms_and_intervals_hold_every_node(size):
    for random in trials(25):
        graph = random_graph(random, size)
        center = scattered(random, -3, 3, 2) * random.integers(2)
        generators = random.standard_normal((2, 2)) * random.choice([0, 1e-9, 1])
        ranged = list(range(random.choice([1, len(graph.nodes)])))
        # The product and the clip each get an η.
        forms = forms_of(graph, [4, 5], ranged, center, generators)
        slopes, spreads = np.hsplit(exact(forms[:, affine.SLOPES :]), 2)
        errors = abs(spreads).sum(axis=1) + exact(forms[:, affine.ERROR])
        for offset in exact(CORNERS) @ exact(generators):
            values = truth.nodes(graph, exact(center) + offset, random.choice([-1.0, 1.0]))
            assert within(values - exact(forms[:, affine.CENTER]), slopes @ offset, errors)
            if size == 1:
                assert between(forms[:, affine.LOW], values, forms[:, affine.HIGH])


@pytest.mark.parametrize("limit", [0.7, np.inf])
def test_a_global_bound_holds_sums_that_cancel(limit):
    for random in trials(10):
        a, b, c = random.uniform(1, 2, 3)
        controller = Controller(LinearLaw([[a, b]]), [0, 0], [0], [[-limit, limit]])
        loop = truth.problem_of("0", f"{a}*u + {c}", controller=controller).loop
        graph, rows, outputs = loop.graph
        parts = [graph.linear(rows[2:], [weight]) for weight in (a, b)]
        outputs[0] = graph.linear([graph.linear(parts, [1, -a / b])], [c])
        bound = global_bounds.global_bound(loop)
        for point in exact(1e9 * CORNERS[::3]):
            error = exact(bound.matrix_error) @ abs(point) + exact(bound.radius)
            error += abs(exact(bound.spread)).sum(axis=1)
            assert within(truth.mean(loop, point), bound.matrix @ point + bound.offset, error)


def test_global_ranges_hold_the_ends_of_a_clip():
    for ends in [*map(random_interval, trials(20)), (-744.9, -744.9), (-800, -800)]:
        graph = Graph(1)
        graph.linear([graph.apply(EXP, graph.clip(0, *ends)), 1], [0.3, 1], 1e3)
        low, high = global_bounds._ranges(graph).T
        for end in ends:
            assert between(low, truth.nodes(graph, [end]), high)
