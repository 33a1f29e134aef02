"""Tells a log's inputs from its states, by their names and by the data."""

from typing import NamedTuple

from gpcert._base.errors import first_few
from gpcert._base.values import Array
from gpcert.io.problems.drafts.evidence import Influences, follower, jumps, roughness
from gpcert.io.problems.drafts.names import role_of

# Gains of `Influences`. A signal is free if the others explain this little of it, and much less
# than it explains of them.
_SLIGHT, _FREE_SHARE = 0.05, 0.2


class Roles(NamedTuple):
    """`questions` ask about whatever the names and the data leave open."""

    states: list[str]
    inputs: list[str]
    questions: list[str]


def without_references(values: dict[str, Array]) -> tuple[list[str], list[str]]:
    """The signals that belong to the plant, and questions about those that were left out."""
    references = [name for name in values if role_of(name) == "reference"]
    kept, questions = [name for name in values if name not in references], []
    # If nothing else could be the input, the log is of a closed loop that a set point drives.
    if not kept or all(role_of(name) == "state" for name in kept):
        return list(values), []
    for first in list(kept):
        for second in kept[kept.index(first) + 1 :] if first in kept else []:
            pair = first, second
            is_open = len(kept) > 2 and not any(role_of(name) for name in pair)
            if not is_open or len(values[first]) != len(values[second]):
                continue
            if (behind := follower(values[first], values[second])) is not None:
                kept.remove(pair[1 - behind])
                questions.append(
                    f"{pair[behind]} follows {pair[1 - behind]} closely, so {pair[1 - behind]} was "
                    "taken for its set point and left out. Is it one?"
                )
                break
    if references:
        questions.append(
            f"{first_few(references, 8)}: taken for set points or errors of the controller that "
            "ran, and left out. Does any act on the plant itself?"
        )
    return kept, questions


def likely_inputs(values: dict[str, Array]) -> list[str]:
    """A first guess, which needs no common rows."""
    named = [name for name in values if role_of(name) in ("command", "actuator", "reference")]
    found = named or [name for name in values if not role_of(name) and jumps(values[name])]
    return found if len(found) < len(values) else []


def assign_roles(values: dict[str, Array], influences: Influences | None) -> Roles:
    """`influences` has the signals in the order of `values`."""
    names, roles = list(values), {name: role_of(name) for name in values}
    free = _free_signals(names, influences)
    inputs = [name for name in names if roles[name] == "command"]
    actuators = [name for name in names if roles[name] == "actuator"]
    # Beside a command, a torque or a voltage is a measurement unless nothing drives it.
    measured = [name for name in actuators if inputs and influences and name not in free]
    inputs += [name for name in actuators if name not in measured]
    questions = [f"{name} was taken for a measurement. Or do you set it?" for name in measured]
    for name in free:
        is_clear = jumps(values[name])
        if name not in inputs and (is_clear or (roles[name] != "state" and not inputs)):
            inputs.append(name)
            if roles[name] or not is_clear:
                questions.append(
                    f"{name} drives other signals and none drives it, so it was taken for an "
                    "input. Do you set it?"
                )
    if not inputs:
        inputs, question = _last_resort(values, influences)
        questions.append(question)
    if len(inputs) == len(names):
        inputs = [name for name in names if name in free] or inputs[:-1]
        questions.append("Every name suggests an input. Which signals does the plant give out?")
    states = [name for name in names if name not in inputs]
    if influences and len(states) > 1:
        for name in states:
            at = names.index(name)
            if not (roles[name] or influences.driven(at) or influences.drives(at)):
                questions.append(f"{name} seems unrelated to the rest. Is it a state of the plant?")
    # With a test signal in a closed loop, the controller's output passes for a state.
    if inputs and not any(roles[name] for name in inputs):
        questions += [
            f"{name} moves much faster than the other states. Is it a controller's output?"
            for name in _rough({name: values[name] for name in states})
        ]
    if influences is None and inputs and not all(roles.values()):
        questions.append("The log is too short to confirm the inputs. Are they what you set?")
    return Roles(states, [name for name in names if name in inputs], questions)


def _free_signals(names: list[str], influences: Influences | None) -> list[str]:
    """Those that drive another signal, and that no other drives."""
    if influences is None or len(names) < 2:
        return []
    limits = [min(_SLIGHT, _FREE_SHARE * influences.drives(at)) for at in range(len(names))]
    return [name for at, name in enumerate(names) if influences.driven(at) < limits[at]]


def _rough(values: dict[str, Array]) -> list[str]:
    """The unnamed signals that move much faster than the smoothest."""
    least = 3 * min(map(roughness, values.values()))
    return [name for name in values if not role_of(name) and roughness(values[name]) > least]


def _last_resort(values: dict[str, Array], influences: Influences | None) -> tuple[list[str], str]:
    """The inputs if none is named or free, as in a closed loop, and the question to ask."""
    names = list(values)
    if references := [name for name in names if role_of(name) == "reference"]:
        return references[:1], (
            f"The log has a set point, {references[0]}, but no input. With it as the input, the "
            "model includes the controller that ran. Is that what you want?"
        )
    unnamed = [name for name in names if not role_of(name)] if len(names) > 1 else []
    jumping = [name for name in unnamed if jumps(values[name])]
    fed_back = [
        name
        for name in unnamed
        if influences and influences.driven(names.index(name), given_present=True) < _SLIGHT
        if influences.drives(names.index(name)) > _SLIGHT
    ]
    for guess in (fed_back, jumping, _rough(values)):
        if 0 < len(guess) < len(names):
            return guess, (
                "Neither the names nor the data show which signals you set, as happens under "
                f"feedback. The guess is {first_few(guess, 8)}. Is that right?"
            )
    return [], "No signal looks like an input. If you set one, move it from states to inputs."
