"""What the results of `[propagate]` and `[stationary]` share."""

from gpcert._base.values import Array, frozen, require, require_known
from gpcert._base.wording import named
from gpcert.results.base import REDRAWN_READING, Estimate

METHOD_NAMES = {
    "quadrature": "quadrature",
    "moment_matching": "moment matching",
    "linearisation": "linearisation",
    "monte_carlo": "Monte Carlo",
}


@frozen
class DistributionEstimate(Estimate):
    def reading(self) -> str:
        question = getattr(self.problem, self.section)
        uncertainty = (question and question.uncertainty) or self.problem.uncertainty
        if not self.problem.model.learned:
            return super().reading()
        if uncertainty == "fixed":
            return "About one fixed, unknown plant: each run keeps one function drawn from the GP."
        return REDRAWN_READING

    def _axis(self, state: str | int) -> int:
        states = self.problem.states
        if isinstance(state, str):
            require_known(state, states, "state")
            return states.index(state)
        require(0 <= state < len(states), f"state must be a name, or 0 to {len(states) - 1}")
        return state

    def _spread(self, mean: Array, std: Array) -> str:
        states = self.problem.states
        return f"Mean: {named(states, mean)}. Standard deviation: {named(states, std)}."

    def _caveats(self, reason: str) -> list[str]:
        lines = [f"Quadrature was not used: {reason}."] if reason else []
        if self.problem.controller is not None and self.problem.controller.has_errors:
            lines.append(
                "Bounded errors were drawn at one end or the other, which is not their worst case."
            )
        return lines
