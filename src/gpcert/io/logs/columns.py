"""The formulas of `[model] columns`, evaluated over the rows of a table."""

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpcert._base.errors import InputError, located
from gpcert._base.values import Array, require, require_known
from gpcert.io.logs.steps import Steps
from gpcert.io.logs.table import LogTable
from gpcert.model.formula.syntax import (
    FUNCTIONS,
    OF_ONE_ARGUMENT,
    Call,
    Chain,
    Expression,
    names_in,
    parse,
)

MAX_LAG = 100
_OF_ONE: dict[str, Any] = {name: getattr(np, name) for name in OF_ONE_ARGUMENT}
_OF_MANY: dict[str, Any] = {"**": np.power, "min": np.minimum, "max": np.maximum}
_OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


class Signal(NamedTuple):
    """A value for each row, or one for all rows. `period` is nonzero only for a wrapped angle."""

    values: Any
    period: float = 0.0

    def change(self, before: Array, after: Array) -> Array:
        """From one value to another, the short way round if this is an angle."""
        return after + self.turns(before, after) - before

    def turns(self, before: Array, after: Array) -> Array | float:
        """The whole periods that bring `after` nearest to `before`."""
        return self.period * np.round((before - after) / self.period) if self.period else 0.0


def names_used(names: Sequence[str], formulas: Mapping[str, str]) -> list[str]:
    """The headers that a table may need in order to give `names`."""
    used = [formulas.get(name, name) for name in names]
    for text in formulas.values():
        used.append(text)
        with suppress(InputError):
            used += sorted(names_in(parse(text)))
    return list(dict.fromkeys(used))


def sources_of(names: Sequence[str], formulas: Mapping[str, str], table: LogTable) -> list[str]:
    """What `names` need from the table, through any formulas. The table may lack some of it."""
    found, seen, pending = [], set(), [(name, True) for name in reversed(names)]
    while pending:
        name, is_key = pending.pop()
        if name in formulas and name not in seen and (is_key or name not in table.headers):
            seen.add(name)
            parts = [text := formulas[name]]
            with suppress(InputError):
                parts = parts if text in table else sorted(names_in(parse(text)) - {"pi"})
            pending += [(part, False) for part in parts]
        elif name not in seen or name in table:
            found.append(name)
    return list(dict.fromkeys(found))


class Columns:
    """A name in a formula is a column of the table or, failing that, another formula's name.

    `read` lists the table's columns that have been used so far.
    """

    def __init__(
        self,
        table: LogTable,
        formulas: Mapping[str, str],
        inputs: Sequence[str] = (),
        steps: Steps | None = None,
    ) -> None:
        self._table, self._formulas, self._inputs, self._steps = table, formulas, inputs, steps
        self._headers = set(table.headers)
        self._known: dict[str, Signal] = {}
        self._pending: list[str] = []
        self.read: list[str] = []

    def __getitem__(self, name: str) -> Signal:
        """The named signal. An input is averaged over each step."""
        if name not in self._known:
            self._pending.append(name)
            signal = self._defined(name) if name in self._formulas else self._column(name)
            if name in self._inputs and self._steps is not None:
                signal = Signal(self._steps.averaged(signal.values))
            self._known[self._pending.pop()] = signal
        return self._known[name]

    def _defined(self, name: str) -> Signal:
        text = self._formulas[name]
        with located(f"columns: {name} = {text[:80]!r}"), np.errstate(all="ignore"):
            try:
                return self._evaluate(self._tree(text))
            except RecursionError:
                raise InputError("formulas are nested too deeply") from None

    def _tree(self, text: str) -> Expression:
        if text in self._table:
            return text
        try:
            return parse(text)
        except InputError as error:
            near = self._table.suggestion(text)
            raise InputError(f"neither a formula ({error}) nor a column ({near})") from None

    def _column(self, name: str, channel: Any = None) -> Signal:
        values = self._table.numbers(name)
        self.read.append(name)
        count = values.shape[1] if values.ndim == 2 else 1
        if channel is None:
            require(count == 1, f"{name!r} has {count} channels; pick one in columns, as {name}[0]")
        else:
            require(
                channel in range(count), f"{name!r} has channels {name}[0] to {name}[{count - 1}]"
            )
        if values.ndim == 2:
            values = values[:, int(channel or 0)]
        if values.ndim and self._steps is not None:
            rows = len(self._steps.whole)
            require(len(values) == rows, f"{name!r} has {len(values)} rows, and others {rows}")
        return Signal(values)

    def _evaluate(self, tree: Expression) -> Signal:
        if isinstance(tree, Chain):
            result = self._evaluate(tree.first)
            for symbol, operand in tree.rest:
                result = _combined(symbol, result, self._evaluate(operand))
            return result
        if isinstance(tree, Call):
            return self._call(tree.function, tree.arguments)
        if isinstance(tree, float):
            return Signal(np.float64(tree))
        if tree not in self._headers:
            if tree in self._formulas and tree not in self._pending:
                return self[tree]
            if tree == "pi":
                return Signal(np.float64(math.pi))
        return self._column(tree)

    def _call(self, name: str, arguments: tuple[Expression, ...]) -> Signal:
        if name == "[]":
            return self._column(str(arguments[0]), self._number("an index", arguments[1]))
        if name in ("lag", "lead", "diff"):
            return self._over_steps(name, arguments)
        if name == "wrap":
            require(len(arguments) <= 2, "wrap takes an angle and the low end of its range")
            low = self._number("the low end", arguments[1]) if arguments[1:] else -math.pi
            return Signal(low + (self._evaluate(arguments[0]).values - low) % math.tau, math.tau)
        if name in _OF_MANY:
            require(len(arguments) >= 2, f"{name} takes two or more arguments")
            columns = (self._evaluate(argument).values for argument in arguments)
            return Signal(functools.reduce(functools.partial(_applied, _OF_MANY[name]), columns))
        if name != "neg":
            require_known(name, (*FUNCTIONS, "diff", "lag", "lead", "wrap"), "function")
        require(len(arguments) == 1, f"{name} takes one argument")
        values, period = self._evaluate(arguments[0])
        return Signal(-values, period) if name == "neg" else Signal(_OF_ONE[name](values))

    def _over_steps(self, name: str, arguments: tuple[Expression, ...]) -> Signal:
        if self._steps is None:
            raise InputError(f"{name} cannot be used for the time or the episode")
        require(len(arguments) <= 1 + (name != "diff"), f"{name} has too many arguments")
        signal = self._as_modelled(arguments[0])
        if name == "diff":
            return Signal(signal.change(self._steps.before(signal.values), signal.values))
        count = self._number(f"a {name}", arguments[1]) if arguments[1:] else 1
        require(count in range(1, MAX_LAG + 1), f"a {name} is 1 to {MAX_LAG} whole steps")
        return Signal(self._steps.before(signal.values, int(count if name == "lag" else -count)))

    def _as_modelled(self, tree: Expression) -> Signal:
        """The lag of an input is that of its average, so that it is exactly the last input."""
        for name in self._inputs:
            definition = self._tree(self._formulas[name]) if name in self._formulas else name
            if name not in self._pending and tree == definition:
                return self[name]
        return self._evaluate(tree)

    def _number(self, what: str, tree: Expression) -> float:
        values = self._evaluate(tree).values
        require(np.ndim(values) == 0, f"{what} must be a number, not a column")
        return float(values)


def _applied(function: np.ufunc, left: Any, right: Any) -> Any:
    require(len({np.shape(left), np.shape(right)} - {()}) <= 1, "its columns differ in length")
    return function(left, right)


def _combined(symbol: str, left: Signal, right: Signal) -> Signal:
    """An angle stays one when a number shifts or scales it."""
    values = _applied(_OPERATORS[symbol], left.values, right.values)
    angle, other = (left, right) if left.period else (right, left)
    if np.ndim(other.values) or (symbol == "/" and angle is right):
        return Signal(values)
    scaled = _OPERATORS[symbol](angle.period, other.values) if symbol in "*/" else angle.period
    return Signal(values, abs(float(scaled)))
