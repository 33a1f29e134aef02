"""Checks that the log moves the plant enough to show what each input does."""

from collections.abc import Iterator

import numpy as np

from gpcert.learning.checks.cross_validation import CrossValidation
from gpcert.learning.checks.effects import Effect, learned_inputs, measure_effect
from gpcert.learning.checks.faults import Fault, finding
from gpcert.model.dynamics import Finding

_OWN_SHARE_UNFIT, _OWN_SHARE_LOW = 0.15, 0.3
_FIRM_SHARE = 0.6
_SENSOR_LEVELS = 16
# With fewer independent moves than this for each coefficient of a linear model, the folds are too
# much alike for their spread to be trusted, and an effect must be much clearer.
_MOVES_PER_COEFFICIENT, _CLEAR_ERRORS = 5, 10.0

_EXCITE = "Log again with random steps added to {}, independent of the state and of other inputs"


def input_findings(validation: CrossValidation) -> list[Finding]:
    data = validation.data
    learned = learned_inputs(validation)
    effects = [
        measure_effect(validation, variable) for variable in learned if data.varies[variable]
    ]
    constant = [
        Fault(f"{name} never changes, so its effect is unknown. {_EXCITE.format(name)}.", True)
        for name in (data.variables[variable] for variable in learned if not data.varies[variable])
    ]
    needed = _MOVES_PER_COEFFICIENT * (len(data.variables) + 1)
    sizes = "; ".join(f"{e.input} on {e.state}, {e.size:.3g} ± {e.error:.2g}" for e in effects)
    weak = [_dependence(effect) or _too_few_moves(effect, needed) for effect in effects]
    excitation = finding(
        "excitation",
        [*_unmoved_states(validation), *constant, *weak],
        "The states move, and so does each input whose effect is learned, independently.",
    )
    if not data.inputs:
        return [excitation]
    return [
        excitation,
        finding("ignored_inputs", map(_ignored, effects), "No input is ignored."),
        finding(
            "input_signs",
            map(_unsettled, effects),
            f"Each effect keeps its sign across subsets of the log: {sizes or 'none is learned'}.",
        ),
    ]


def _unmoved_states(validation: CrossValidation) -> Iterator[Fault]:
    data, noise_std = validation.data, validation.model.noise_std
    for state, name in enumerate(data.states):
        readings = data.successors[:, state]
        levels = len(np.unique(readings))
        if levels <= min(_SENSOR_LEVELS, len(data) / 4) and noise_std[state] > 0.3 * readings.std():
            yield Fault(
                f"{name} takes only {levels} values, so the log shows its sensor's noise and not "
                f"the plant. Log runs in which {name} moves much further.",
                True,
            )


def _dependence(effect: Effect) -> Fault | None:
    if effect.own_share >= _OWN_SHARE_LOW:
        return None
    return Fault(
        f"{effect.input} is nearly a function of the states and other inputs, as under feedback: "
        f"only {effect.own_share:.0%} of its spread is its own, so its effect is hard to tell from "
        f"theirs. {_EXCITE.format(effect.input)}.",
        effect.own_share < _OWN_SHARE_UNFIT,
    )


def _too_few_moves(effect: Effect, needed: int) -> Fault | None:
    if effect.moves >= needed or abs(effect.size) > _CLEAR_ERRORS * effect.error:
        return None
    return Fault(
        f"{effect.input} makes only about {effect.moves:.0f} independent moves, too few to learn "
        f"its effect on {effect.state} ({effect.size:.3g} ± {effect.error:.2g} a step). "
        f"{_EXCITE.format(effect.input)}: at least {needed}, both up and down.",
        True,
    )


def _ignored(effect: Effect) -> Fault | None:
    if effect.firm_share >= _FIRM_SHARE or not effect.is_negligible:
        return None
    return Fault(
        f"The model ignores {effect.input}: no effect on any state stands out from the noise. "
        "Log larger and longer steps of it; if it acts after a delay, raise `every` or add its "
        "lags as states; if it does nothing, take it out of `inputs`.",
        True,
    )


def _unsettled(effect: Effect) -> Fault | None:
    if effect.firm_share >= _FIRM_SHARE or effect.is_negligible:
        return None
    return Fault(
        f"The effect of {effect.input} on {effect.state} does not keep its sign across subsets of "
        f"the log: it is settled at only {effect.firm_share:.0%} of the logged points. "
        f"{_EXCITE.format(effect.input)}, above all near the set point.",
        True,
    )
