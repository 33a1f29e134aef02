"""Copies of the proof's functions, each with one term or all its rounding allowances dropped."""

import ast
import copy
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src" / "gpcert" / "proof"
TABLE = tomllib.loads(Path(__file__).with_name("terms.toml").read_text(encoding="utf-8"))

_ALLOWANCES = dict.fromkeys(["UP", "DOWN", "_SAFETY"], "1.0") | dict.fromkeys(
    ["TINY", "UNIT", "_VALUE_ERROR", "_DERIVATIVE_ERROR", "_ROUNDING"], "0.0"
)


class Mutant(NamedTuple):
    file: str
    function: ast.FunctionDef  # with the term dropped
    term: str
    test: str | None  # that must catch it; None for rounding allowances

    def __str__(self) -> str:
        return f"{self.file} {self.function.name}: {self.term}"

    @property
    def place(self) -> tuple[str, int]:
        """The file and first line by which Python knows the function's code."""
        lines = (node.lineno for node in (self.function, *self.function.decorator_list))
        return str(SOURCE / self.file), min(lines)


def listed_mutants() -> Iterator[Mutant]:
    """Raises LookupError unless each term is in exactly one function of the given name."""
    for file, rows in TABLE.items():
        functions = _functions(file)
        for name, tests in rows.items():
            for test, term in ((key, term) for key in tests for term in tests[key]):
                found = [_dropped(each, _rule(term)) for each in functions if each.name == name]
                if len(found := [*filter(None, found)]) != 1:
                    raise LookupError(f"{file}: {len(found)} functions named {name} have {term}")
                yield Mutant(file, found[0], term, test)


def rounding_mutants() -> Iterator[Mutant]:
    for file in sorted(path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")):
        for function in _functions(file):
            if dropped := _dropped(function, _without_allowance):
                yield Mutant(file, dropped, "rounding", None)


def _functions(file: str) -> list[ast.FunctionDef]:
    module = ast.parse((SOURCE / file).read_text(encoding="utf-8"))
    members = [each for node in module.body if isinstance(node, ast.ClassDef) for each in node.body]
    return [node for node in module.body + members if isinstance(node, ast.FunctionDef)]


# Gives the text to put in an expression's place, or None to leave it.
Rule = Callable[[ast.expr], str | None]


def _rule(term: str) -> Rule:
    text, _, replacement = term.partition(" -> ")
    return lambda node: (replacement or f"zero_like({text})") if ast.unparse(node) == text else None


def _without_allowance(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name):
            return _ALLOWANCES.get(name)
        case ast.Call(ast.Name("gamma")):
            return "1e-300"  # Zero times an infinite bound would be a NaN.
        case ast.Call(ast.Attribute(_, "nextafter"), [value, _]):
            return ast.unparse(value)
    return None


def _dropped(function: ast.FunctionDef, rule: Rule) -> ast.FunctionDef | None:
    """A copy with the rule applied wherever a value is read, or None if it applies nowhere."""
    replacements = {
        id(node): ast.parse(text, mode="eval").body
        for line in function.body
        for node in ast.walk(line)
        if isinstance(node, ast.expr)
        and not isinstance(getattr(node, "ctx", None), ast.Store)
        and (text := rule(node))
    }
    # `deepcopy` takes these for nodes that it has already copied.
    return copy.deepcopy(function, replacements) if replacements else None
