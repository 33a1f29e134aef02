"""What a sweep found: a row for each setting."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpcert._base.errors import FAULT, INTERRUPTED
from gpcert._base.values import frozen
from gpcert.design.sweeps.settings import SweepAxis
from gpcert.io.logs.cells import csv_text
from gpcert.results.base import Failure, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class SectionAnswer(NamedTuple):
    """One section at one setting: its JSON summary, and the status of its own command."""

    summary: dict[str, Any]
    exit_status: int
    is_failure: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "SectionAnswer":
        return cls(outcome.summary(), outcome.exit_status, isinstance(outcome, Failure))


@frozen
class Sweep:
    """The results of a sweep.

    Setting i takes value number `choices[i][k]` of axis k, and `answers[i]` holds those of its
    sections that have been answered. `folder` is where the files went.
    """

    axes: list[SweepAxis]
    choices: list[tuple[int, ...]]
    sections: list[str]
    answers: list[dict[str, SectionAnswer]]
    folder: Path | None = None

    @property
    def exit_status(self) -> int:
        """A refuted setting is a finding like any other, so it is no failure of the sweep."""
        if any(len(answers) < len(self.sections) for answers in self.answers):
            return INTERRUPTED
        every = [answer for answers in self.answers for answer in answers.values()]
        if (worst := max(answer.exit_status for answer in every)) >= FAULT:
            return worst
        return int(all(answer.is_failure for answer in every))

    def rows(self) -> list[dict[str, Any]]:
        """Every row has the same columns. None stands for a figure that its setting lacks."""
        rows = [{"setting": row + 1, **self._values(row)} for row in range(len(self.choices))]
        for section in self.sections:
            cells = [_cells(section, answers.get(section)) for answers in self.answers]
            blank = dict.fromkeys(name for row in cells for name in row)
            rows = [row | blank | own for row, own in zip(rows, cells, strict=True)]
        return [row | {"note": self._note(a)} for row, a in zip(rows, self.answers, strict=True)]

    def summary(self) -> dict[str, Any]:
        return {
            "settings": [
                {"setting": row + 1, "values": self._values(row)}
                | {name: answers[name].summary for name in self.sections if name in answers}
                for row, answers in enumerate(self.answers)
            ]
        }

    def describe(self) -> str:
        """The table as CSV, at full precision."""
        rows = self.rows()
        return csv_text([rows[0], *(row.values() for row in rows)])

    def to_frame(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows()).set_index("setting")

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """Draw each volume and spread against the first key, on `figure` or on a new one."""
        from gpcert.design.sweeps.plotting import draw

        return draw(self.rows(), self.axes, figure)

    def __repr__(self) -> str:
        names = ", ".join(axis.name for axis in self.axes)
        return f"<Sweep: {len(self.choices)} settings of {names}>"

    def _values(self, row: int) -> dict[str, Any]:
        places = zip(self.axes, self.choices[row], strict=True)
        return {axis.name: axis.shown(place) for axis, place in places}

    def _note(self, answers: dict[str, SectionAnswer]) -> str:
        """Why sections proved nothing. A reason that they share is given once."""
        failed: dict[str, list[str]] = {}
        for section in self.sections:
            if section in answers and answers[section].exit_status:
                reason = " ".join(answers[section].summary["reason"].split())
                failed.setdefault(reason, []).append(section)
        return " ".join(f"{', '.join(names)}: {reason}" for reason, names in failed.items())


def _cells(section: str, answer: SectionAnswer | None) -> dict[str, Any]:
    if answer is None or answer.is_failure:
        return {section: "not run" if answer is None else "failed"}
    summary = answer.summary
    if section == "stationary":
        moments = {
            f"{state}_{moment}": value
            for moment in ("mean", "std")
            for state, value in zip(summary["states"], summary[moment], strict=True)
        }
        return {section: "estimate", **moments, "escape_rate": summary["escape_rate"]}
    if summary.get("kind") == "estimate":
        return {section: "estimate", f"{section}_estimated_volume": summary["volume"]}
    figures = (name for name in ("volume", "start_lower") if name in summary)
    return {section: summary["verdict"]} | {f"{section}_{name}": summary[name] for name in figures}
