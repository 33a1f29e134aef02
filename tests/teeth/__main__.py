"""Drop each term of the proofs in turn, and see a test fail.

    python -m tests.teeth [TEXT ...]

Only mutants whose description holds one of the texts are tried. Each runs, uncompiled, in a forked
copy of this process, so the source on disk never changes. The exit status is 1 unless every term
in `terms.toml` is caught by its test. Rounding allowances are only counted.
"""

import ast
import gc
import importlib
import os
import pickle
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from types import CodeType, FunctionType

import numpy as np
import pytest
from _pytest.runner import runtestprotocol

from .mutants import ROOT, Mutant, listed_mutants, rounding_mutants

_SECONDS_PER_MUTANT = 60


class Trial:
    """A plugin that takes over once pytest has collected the tests."""

    def __init__(self, chosen: list[Mutant]) -> None:
        self.chosen, self.tally, self._outcome = chosen, Counter(), "survived"

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = session.items
        for file in {mutant.file for mutant in self.chosen}:
            importlib.import_module("gpcert.proof." + file.removesuffix(".py").replace("/", "."))
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        self._functions = {_place(function.__code__): function for function in functions}
        # The collector would otherwise make each child copy all of the memory.
        gc.freeze()
        named = {mutant.test for mutant in self.chosen}
        replays = {item.originalname for item in self._items if item.path.parent.name == "replay"}
        replays = sorted(replays) if None in named else []
        calls = {name: _forked(self._calls, name) for name in {*named, *replays} - {None}}
        if failing := [name for name in calls if not calls[name]]:
            pytest.exit(f"with nothing dropped, these fail: {failing}", 2)
        for mutant in self.chosen:
            callers = [name for name in replays if mutant.place in calls[name]]
            tests = [mutant.test] if mutant.test else callers
            outcome = _forked(self._mutated_run, mutant, tests) or "crashed"
            self.tally["terms" if mutant.test else "functions' rounding", outcome] += 1
            print(f"{outcome:9} {mutant}", flush=True)
        return True

    def pytest_runtest_makereport(self, call: pytest.CallInfo) -> None:
        """Only a failed assertion counts as catching a mutant."""
        if call.excinfo is not None:
            is_caught = call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))
            self._outcome = "caught" if is_caught else "crashed"

    def _run(self, tests: list[str]) -> str:
        # Uncompiled, NumPy warns of the overflows that compiled code passes in silence.
        warnings.simplefilter("ignore", RuntimeWarning)
        for item in self._items:
            if item.originalname in tests and self._outcome == "survived":
                runtestprotocol(item, log=False)
        return self._outcome

    def _calls(self, test: str) -> set[tuple[str, int]] | None:
        """The functions that a test runs, or None if it fails."""
        places = set()
        sys.settrace(lambda frame, *_: places.add(_place(frame.f_code)))
        outcome = self._run([test])
        sys.settrace(None)
        return places if outcome == "survived" else None

    def _mutated_run(self, mutant: Mutant, tests: list[str]) -> str:
        # Within a class, a method can still call super().
        module = ast.parse("class Owner: pass")
        module.body[0].body = [mutant.function]
        owner = _inner_code(compile(module, mutant.place[0], "exec"), "Owner")
        function = self._functions[mutant.place]
        function.__code__ = _inner_code(owner, mutant.function.name)
        function.__globals__["zero_like"] = lambda value: np.zeros_like(value, float)[()]
        return self._run(tests)


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


def _inner_code(code: CodeType, name: str) -> CodeType:
    return next(each for each in code.co_consts if getattr(each, "co_name", None) == name)


def _forked(function: Callable, *arguments: object) -> object:
    """The function's result in a copy of this process, or None if that dies or takes too long."""
    reading, writing = (os.fdopen(*end) for end in zip(os.pipe(), ("rb", "wb"), strict=True))
    if not (child := os.fork()):
        try:
            signal.alarm(_SECONDS_PER_MUTANT)
            pickle.dump(function(*arguments), writing)
            writing.flush()
        finally:
            os._exit(0)
    writing.close()
    with reading:
        answer = reading.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def main(texts: list[str]) -> int:
    os.environ |= {"NUMBA_DISABLE_JIT": "1", "NUMBA_NUM_THREADS": "1"}
    mutants = [*listed_mutants(), *rounding_mutants()]
    trial = Trial([each for each in mutants if any(text in str(each) for text in texts or [""])])
    if not trial.chosen:
        sys.exit("no mutant matches")
    wanted = {f"def {mutant.test}(" for mutant in trial.chosen}
    files = [
        str(path)
        for path in sorted(ROOT.glob("tests/*/test_*.py"))
        if path.parent.name == "replay" or any(map(path.read_text("utf-8").count, wanted))
    ]
    if status := pytest.main([*files, "-qq", "-s", "--assert=plain"], plugins=[trial]):
        return status
    for (kind, outcome), count in sorted(trial.tally.items()):
        print(f"{count:4} {kind} {outcome}")
    return int(trial.tally["terms", "survived"] + trial.tally["terms", "crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
