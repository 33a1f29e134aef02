"""Answering every section of a problem, and writing the answers to a folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpcert.errors import INTERRUPTED, InputError, explained
from gpcert.files import PathLike, write_text
from gpcert.problem.problem import Problem
from gpcert.results import Failure, Outcome
from gpcert.search.budget import Progress
from gpcert.sections import SECTIONS, analysis
from gpcert.values import frozen


@frozen
class Run:
    """What each section came to. `run["stability"]` is that section's result."""

    problem: Problem
    outcomes: dict[str, Outcome]

    def __getitem__(self, section: str) -> Any:
        return self.outcomes[section]

    @property
    def exit_status(self) -> int:
        return max((outcome.exit_status for outcome in self.outcomes.values()), default=0)

    def summary(self) -> dict[str, Any]:
        return {section: outcome.summary() for section, outcome in self.outcomes.items()}

    def describe(self) -> str:
        return "\n".join(outcome.describe() for outcome in self.outcomes.values())

    def __repr__(self) -> str:
        lines = (f"\n  {name}: {outcome.headline()}" for name, outcome in self.outcomes.items())
        return f"<Run{''.join(lines)}>"


def run(
    problem: Problem,
    out: PathLike | None = None,
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
    finished: Callable[[Outcome], None] = lambda outcome: None,
) -> Run:
    """Run every analysis that has a section, each for `seconds` if that is given.

    The folder `out` gets `SECTION.gpcert` for each, `summary.json` and `report.html`. `finished`
    is called as each section ends. One that fails does not stop the rest; Ctrl-C outside a search
    does.
    """
    if not problem.sections:
        raise InputError(f"nothing to run: add one of the sections {', '.join(SECTIONS)}")
    answers = Run(problem, {})
    for section in problem.sections:
        outcome: Outcome
        try:
            outcome = analysis(section, problem)(problem, seconds=seconds, progress=progress)
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("gpcert.analyses"):
                raise
            outcome = Failure(section, "not built yet, so it is skipped", 0)
        except (Exception, KeyboardInterrupt) as error:
            outcome = Failure(section, *explained(error))
        answers.outcomes[section] = outcome
        finished(outcome)
        if out is not None:
            _record(answers, outcome, Path(out))
        if outcome.exit_status == INTERRUPTED:
            break
    return answers


def _record(answers: Run, outcome: Outcome, out: Path) -> None:
    if not isinstance(outcome, Failure):
        outcome.save(out / f"{outcome.section}.gpcert")
    write_text(out / "summary.json", json.dumps(answers.summary(), indent=1) + "\n")
