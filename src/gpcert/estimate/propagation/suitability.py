"""Whether a method can answer a problem, and the refusal if it cannot."""

from gpcert._base.errors import InputError
from gpcert._base.values import Array
from gpcert.estimate.quadrature import MAX_DIMENSION
from gpcert.estimate.simulation.simulator import Simulator
from gpcert.model.problem import Problem


class Unsuited(InputError):
    """A method cannot answer this problem. The message says why, and not which method."""


def require_markov(simulator: Simulator) -> None:
    """Only simulation can follow a loop whose next state is not a Gaussian given this one."""
    loop = simulator.loop_at(0)
    if simulator.reading == "fixed" and loop.model.learned:
        raise Unsuited('it draws the GP afresh at each step, but uncertainty is "fixed"')
    if loop.graph.graph.is_uncertain:
        raise Unsuited("the loop has bounded errors, which are not Gaussian")


def require_densities(simulator: Simulator) -> None:
    """What quadrature needs."""
    require_markov(simulator)
    loop = simulator.loop
    learned = dict(loop.model.learned)
    for state, (name, noise) in enumerate(zip(loop.states, loop.noise_std, strict=True)):
        if noise == 0 and state not in learned:
            raise Unsuited(f"the state {name!r} has no noise, so it has no density")
    if loop.dimension > MAX_DIMENSION:
        raise Unsuited(f"it takes up to {MAX_DIMENSION} states, not {loop.dimension}")


def require_affordable(cost: float, limit: float, what: str) -> None:
    if not cost <= limit:
        raise Unsuited(
            f"the noise is too small to resolve: that takes {cost:.2g} {what}, "
            f"and the limit is {limit:.2g}"
        )


def refusal(section: str, method: str, cause: Unsuited, instead: str) -> InputError:
    return InputError(f'[{section}]: method = "{method}" cannot be used: {cause}; use "{instead}"')


def simulator_of(
    problem: Problem, uncertainty: str | None = None, inputs: Array | None = None
) -> Simulator:
    problem.model.require_fit()
    fixed = (uncertainty or problem.uncertainty) == "fixed"
    return Simulator(problem.loop, problem.domain, "fixed" if fixed else "redrawn", inputs)
