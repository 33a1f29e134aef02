"""The parser of formulas. Text becomes a tree, and is never run as Python."""

import functools
import re
from typing import NamedTuple

from gpcert._base.errors import InputError

MAX_LENGTH = 10_000
MAX_NESTING = 50
OF_ONE_ARGUMENT = ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "abs", "sign")
FUNCTIONS = (*OF_ONE_ARGUMENT, "min", "max", "clip")

_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<symbol>\*\*|\S)|(?P<end>$))"
)


class Call(NamedTuple):
    """A function, or one of the operators `**`, `neg` and `[]`, with its arguments."""

    function: str
    arguments: tuple["Expression", ...]


class Chain(NamedTuple):
    """Operands joined left to right by `+` and `-`, or by `*` and `/`.

    A long sum stays flat, so the depth of a tree is that of its brackets.
    """

    first: "Expression"
    rest: tuple[tuple[str, "Expression"], ...]


Expression = float | str | Call | Chain


@functools.lru_cache(256)
def parse(text: str) -> Expression:
    """A number, a name, a call or a chain. Precedence is Python's."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a formula may have at most {MAX_LENGTH} characters")
    parser = _Parser(text)
    tree = parser.sum()
    parser.expect("")
    return tree


def names_in(tree: Expression) -> set[str]:
    if isinstance(tree, Call):
        return set().union(*map(names_in, tree.arguments))
    if isinstance(tree, Chain):
        return names_in(tree.first).union(*(names_in(operand) for _, operand in tree.rest))
    return {tree} if isinstance(tree, str) else set()


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = _TOKEN.finditer(text)
        self.depth = 0
        self.kind, self.word, self.column = "", "", 0
        self.advance()

    def advance(self) -> str:
        """Move to the next token, and return the one passed."""
        passed, match = self.word, next(self.tokens, None)
        if match is not None:
            self.kind = str(match.lastgroup)
            self.word, self.column = match[self.kind], match.start(self.kind) + 1
        return passed

    def unexpected(self, wanted: str) -> InputError:
        found = repr(self.word) if self.word else "the end"
        hint = " (write powers as **)" if self.word == "^" else ""
        return InputError(f"character {self.column}: expected {wanted}, found {found}{hint}")

    def expect(self, word: str) -> None:
        if self.word != word:
            raise self.unexpected(repr(word) if word else "an operator")
        self.advance()

    def sum(self) -> Expression:
        first, rest = self.product(), []
        while self.word in ("+", "-"):
            rest.append((self.advance(), self.product()))
        return Chain(first, tuple(rest)) if rest else first

    def product(self) -> Expression:
        first, rest = self.signed(), []
        while self.word in ("*", "/"):
            rest.append((self.advance(), self.signed()))
        return Chain(first, tuple(rest)) if rest else first

    def signed(self) -> Expression:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise InputError(f"character {self.column}: nested more than {MAX_NESTING} deep")
        if self.word in ("+", "-"):
            tree = Call("neg", (self.signed(),)) if self.advance() == "-" else self.signed()
        else:
            tree = self.atom()
            if self.word == "**":
                tree = Call(self.advance(), (tree, self.signed()))
        self.depth -= 1
        return tree

    def atom(self) -> Expression:
        if self.kind == "number":
            return float(self.advance())
        if self.word == "(":
            return self.bracketed(")", single=True)[0]
        if self.kind != "name":
            raise self.unexpected("a number, a name or '('")
        name = self.advance()
        if self.word == "(":
            return Call(name, self.bracketed(")"))
        if self.word == "[":
            return Call("[]", (name, *self.bracketed("]", single=True)))
        return name

    def bracketed(self, closing: str, *, single: bool = False) -> tuple[Expression, ...]:
        self.advance()
        items = [self.sum()]
        while not single and self.word == ",":
            self.advance()
            items.append(self.sum())
        self.expect(closing)
        return tuple(items)
