"""The table of terms and the manual's list of proof steps still describe the source."""

import re

from teeth.mutants import ROOT, SOURCE, TABLE, mutants

STEPS, _, OTHERS = (
    (ROOT / "docs/proofs/index.md").read_text("utf-8").partition("## Not proof steps")
)


def files_in(text):
    return set(re.findall(r"^\| `([\w/]+\.py)` \|", text, re.MULTILINE))


def test_every_mutation_applies_and_has_a_test():
    texts = [path.read_text("utf-8") for path in ROOT.glob("tests/*/test_*.py")]
    tests = set(re.findall(r"^def (test_\w+)", "".join(texts), re.MULTILINE))
    assert {name for mutant in mutants() for name in mutant.tests} <= tests


def test_every_file_that_allows_for_rounding_is_listed_and_mutated():
    rounding = {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if re.search(r"numerics\.(rounding|normal) import", path.read_text("utf-8"))
    }
    assert rounding - files_in(OTHERS) <= set(TABLE) <= files_in(STEPS)
    assert all((SOURCE / file).exists() for file in files_in(STEPS + OTHERS))
