"""What the names of a log's columns say about them."""

import re
from collections.abc import Iterable
from typing import Literal

from gpcert.io.logs.headers import words_in

Role = Literal["command", "actuator", "reference", "state"]

_WORDS: dict[Role, str] = {
    "command": "u input inputs in action act control ctrl cmd command mv op pwm duty effort",
    "reference": "setpoint sp ref reference target desired des demand goal error err r",
    "actuator": "force torque tau thrust throttle steer steering pump valve heater fan drive brake "
    "voltage elevator aileron rudder inflow feed",
    "state": "x y z output outputs out state obs pv meas measured actual level height temp "
    "temperature position pos angle theta phi speed velocity vel omega rate pressure "
    "concentration rpm encoder roll pitch yaw heading altitude",
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
# These are symbols only as a name's first word: r_1 is a reference, but force_r is on the right.
_SYMBOLS = {"r", "x", "y", "z"}
_FOR_FITTING = ("est", "estimation", "train", "training", "id", "ident", "fit", "e")
_FOR_TESTING = ("val", "valid", "validation", "test", "testing", "v", "t")
_NUMBERED = ("run", "exp", "experiment", "trial", "test")


def role_of(name: str) -> Role | None:
    """None if the name says nothing, or two things, as pump_speed does."""
    words = words_in(name.replace("set_point", "setpoint"))
    roles = {_ROLES.get(word) for at, word in enumerate(words) if not (at and word in _SYMBOLS)}
    if "reference" in roles and "actuator" in roles and not {"err", "error"} & set(words):
        return "command"  # A wanted torque is what the user sets.
    for role in ("reference", "command"):
        if role in roles:
            return None if role == "command" and {"meas", "measured"} & set(words) else role
    roles.discard(None)
    return roles.pop() if len(roles) == 1 else None


def experiments(names: Iterable[str]) -> list[dict[str, str]]:
    """Experiments that lie side by side, as in uEst, yEst, uVal, yVal. The one to fit is first.

    Each maps the signals' own names to its columns. There are none, or at least two.
    """
    groups: dict[str, dict[str, str]] = {}
    for name in names:
        if split := _without_experiment(name):
            groups.setdefault(split[0], {})[split[1]] = name
    ordered = sorted(groups, key=lambda mark: mark not in _FOR_FITTING)
    if not ordered or (len(ordered[0]) == 1 and ordered[0] not in _FOR_FITTING):
        return []
    first = groups[ordered[0]]
    alike = [groups[mark] for mark in ordered if groups[mark].keys() == first.keys()]
    # In temp_e and temp_v, or speed_est and speed_val alone, the marks may mean anything.
    return alike if len(alike) > 1 and len(first) > 1 else []


def _without_experiment(name: str) -> tuple[str, str] | None:
    """The word that marks the experiment, and the rest of the name."""
    joined = re.fullmatch("([uy])(e|v|est|val|id|train|test)", name.lower())
    words = list(joined.groups()) if joined else words_in(name)
    for at, word in enumerate(words):
        is_numbered = word in _NUMBERED and "".join(words[at + 1 : at + 2]).isdigit()
        end = at + 1 + is_numbered
        if (is_numbered or word in _FOR_FITTING + _FOR_TESTING) and (
            rest := words[:at] + words[end:]
        ):
            return "".join(words[at:end]), "_".join(rest)
    return None
