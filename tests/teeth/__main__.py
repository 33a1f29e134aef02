"""Drop each term of the proof steps in turn, and see a test fail.

    python -m tests.teeth [TEXT ...]

Only mutants whose description holds one of the texts are tried. Each runs, uncompiled, in a forked
copy of this process, so the source on disk never changes. The exit status is 1 if one survives.
"""

import ast
import gc
import importlib
import os
import re
import signal
import sys
import warnings
from collections import Counter
from types import CodeType, FunctionType

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

from .mutants import EXCUSES, ROOT, SOURCE, Mutant, mutants

_SECONDS_PER_MUTANT = 120
# A child's exit status. From the last on, it counts which of the tests failed.
_SURVIVED, _CRASHED, _CAUGHT = range(3)


class Trial:
    """A plugin that takes over once pytest has collected the tests."""

    def __init__(self, chosen: list[Mutant]) -> None:
        self.chosen, self.tally = chosen, Counter()

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = session.items
        for file in {mutant.file for mutant in self.chosen}:
            importlib.import_module("gpcert." + file.removesuffix(".py").replace("/", "."))
        self._functions = [each for each in gc.get_objects() if type(each) is FunctionType]
        # The collector would otherwise make each child copy all of the memory.
        gc.freeze()
        for name in sorted({name for mutant in self.chosen for name in mutant.tests}):
            if self._status([name], None) != _SURVIVED:
                pytest.exit(f"{name} fails with nothing dropped", 2)
        for mutant in self.chosen:
            status = self._status(mutant.tests, mutant)
            if status >= _CAUGHT:
                outcome, test = "caught", f"  by {mutant.tests[status - _CAUGHT]}"
            else:
                outcome, test = "crashed" if status else mutant.excuse or "survived", ""
            self.tally[outcome] += 1
            print(f"{outcome:10} {mutant}{test}", flush=True)
        return True

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo) -> None:
        """Ends the child at the first failure. Only an assertion counts as catching a mutant."""
        if call.excinfo is not None:
            is_caught = call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))
            os._exit(_CAUGHT + self._names.index(item.originalname) if is_caught else _CRASHED)

    def _status(self, names: list[str], mutant: Mutant | None) -> int:
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            signal.alarm(_SECONDS_PER_MUTANT)
            self._names = names
            # Uncompiled, NumPy warns of the overflows that compiled code passes in silence.
            warnings.simplefilter("ignore", RuntimeWarning)
            if mutant is not None:
                self._apply(mutant)
            for name in names:
                for item in (item for item in self._items if item.originalname == name):
                    runtestprotocol(item, log=False)
            os._exit(_SURVIVED)
        finally:
            os._exit(_CRASHED)

    def _apply(self, mutant: Mutant) -> None:
        path, definition = str(SOURCE / mutant.file), mutant.mutated()
        line = min(node.lineno for node in (definition, *definition.decorator_list))
        (function,) = (
            each
            for each in self._functions
            if (each.__code__.co_filename, each.__code__.co_firstlineno) == (path, line)
        )
        # Within a class, a method can still call super().
        module = ast.parse("class Owner: pass")
        module.body[0].body = [definition]
        owner = _inner_code(compile(module, path, "exec"), "Owner")
        function.__code__ = _inner_code(owner, definition.name)
        function.__globals__["zero_like"] = lambda value: np.zeros_like(value, float)[()]


def _inner_code(code: CodeType, name: str) -> CodeType:
    return next(each for each in code.co_consts if getattr(each, "co_name", None) == name)


def _files_of(names: set[str]) -> list[str]:
    return [
        str(path)
        for path in sorted(ROOT.glob("tests/*/test_*.py"))
        if names & set(re.findall(r"^def (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE))
    ]


def main(texts: list[str]) -> int:
    os.environ |= {"NUMBA_DISABLE_JIT": "1", "NUMBA_NUM_THREADS": "1"}
    trial = Trial([each for each in mutants() if any(text in str(each) for text in texts or [""])])
    files = _files_of({name for mutant in trial.chosen for name in mutant.tests})
    if not files:
        sys.exit("no mutant matches")
    if status := pytest.main([*files, "-qq", "-s", "--assert=plain"], plugins=[trial]):
        return status
    for outcome, count in trial.tally.most_common():
        print(f"{count:4} {outcome}  {EXCUSES.get(outcome, '')}")
    return int(trial.tally["survived"] + trial.tally["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
