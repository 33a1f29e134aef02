"""How much work a loop takes, so that searches can cap theirs without a clock."""

from gpcert.proof.enclosure.step import Step


def step_cost(step: Step) -> float:
    """Roughly the nanoseconds that one step of a tube takes, from the loop's sizes alone."""
    packed = step.mean.packed
    size, variables, terms = len(packed.states), len(packed.rows), packed.means.terms
    cost = (
        200 + 4 * size**3 + 2**size + 30 * len(packed.graph.nodes) + size * len(packed.graph.edges)
    )
    # Cached Taylor polynomials do not help a kernel this rough, so each step sums over its data.
    coarsest = packed.means.levels[:, 0]
    is_rough = (coarsest["order"] <= 1) | ((coarsest["two_nu"] == 3) & (variables > 3))
    rows = (terms["data_stop"] - terms["data_first"])[is_rough].sum()
    if (series := step.uncertainty.series) is not None:
        table = series.packed.of_variance
        cost += 0.4 * size * (len(table.shifts.targets) + len(table.shears.targets))
    return float(cost + len(terms) * (50 + 2 * variables**3) + 15 * rows)
