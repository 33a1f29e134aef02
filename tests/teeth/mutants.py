"""The mutants that `terms.toml` describes: each is one function with one term dropped."""

import ast
import copy
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src" / "gpcert"
TABLE = tomllib.loads(Path(__file__).with_name("terms.toml").read_text(encoding="utf-8"))
# Why a term may survive. Each use in the table says how it applies.
EXCUSES = {
    "covered": "another term has room to spare for it",
    "harmless": "no input in double precision makes the result false without it",
    "underflow": "it matters only at sizes far outside the supported 1e-50 to 1e50",
}

# These are found without being listed, as are calls of `gamma` and `nextafter`.
_ALLOWANCES = {"UP": "1.0", "DOWN": "1.0", "TINY": "0.0", "UNIT": "0.0", "LIBRARY_ERROR": "0.0"}


class Mutant(NamedTuple):
    file: str
    function: ast.FunctionDef
    term: str  # its text, and after the first of a function's, "#2" and so on
    node: ast.expr
    replacement: str
    tests: list[str]
    excuse: str | None  # a key of EXCUSES

    def __str__(self) -> str:
        return f"{self.file}:{self.node.lineno} {self.function.name}: {self.term}"

    def mutated(self) -> ast.FunctionDef:
        replacement = ast.parse(self.replacement, mode="eval").body
        return ast.fix_missing_locations(copy.deepcopy(self.function, {id(self.node): replacement}))


def mutants() -> Iterator[Mutant]:
    """Raises LookupError if the table names a function or a term that the source lacks."""
    for file, rows in TABLE.items():
        functions = list(_functions(ast.parse((SOURCE / file).read_text(encoding="utf-8"))))
        if stale := set(rows) - {"test", *(function.name for function in functions)}:
            raise LookupError(f"{file} has no function {sorted(stale)}")
        for name in dict.fromkeys(function.name for function in functions):
            namesakes = [function for function in functions if function.name == name]
            yield from _mutants_of(file, namesakes, {"test": rows["test"]} | rows.get(name, {}))


def _functions(parent: ast.Module | ast.ClassDef) -> Iterator[ast.FunctionDef]:
    for node in parent.body:
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node)


def _mutants_of(file: str, functions: list[ast.FunctionDef], row: dict) -> Iterator[Mutant]:
    listed = dict(_parsed(term) for term in row.get("drop", []))
    excuses = {
        term: excuse
        for excuse in EXCUSES
        for terms in row.get(excuse, {})
        for term in terms.split("; ")
    }
    stale, seen = {*listed, *excuses, *row} - {"test", "drop", *EXCUSES}, Counter()
    for function in functions:
        for node in _expressions(function):
            text, replacement = _allowance(node) or (ast.unparse(node), None)
            seen[text] += 1
            term = text if seen[text] == 1 else f"{text}#{seen[text]}"
            if replacement := replacement or listed.get(term):
                stale.discard(term)
                tests, excuse = row["test"].split(), excuses.get(term)
                yield Mutant(file, function, term, node, replacement, tests, excuse)
    if stale:
        raise LookupError(f"{file}, {functions[0].name}: no such term as {sorted(stale)}")


def _parsed(listed: str) -> tuple[str, str]:
    term, _, replacement = listed.partition(" -> ")
    return term, replacement or f"zero_like({term.partition('#')[0]})"


def _expressions(function: ast.FunctionDef) -> list[ast.expr]:
    """Those whose value is read, in the order of the text."""
    found = [
        node for line in function.body for node in ast.walk(line) if isinstance(node, ast.expr)
    ]
    read = (node for node in found if not isinstance(getattr(node, "ctx", None), ast.Store))
    return sorted(read, key=lambda node: (node.lineno, node.col_offset))


def _allowance(node: ast.expr) -> tuple[str, str] | None:
    match node:
        case ast.Name(name) if name in _ALLOWANCES:
            return name, _ALLOWANCES[name]
        case ast.Call(ast.Name("gamma")):
            return "gamma()", "1e-300"  # zero times an infinite bound would be a NaN
        case ast.Call(ast.Attribute(_, "nextafter"), [value, _]):
            return "nextafter()", ast.unparse(value)
    return None
