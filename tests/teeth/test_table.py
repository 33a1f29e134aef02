"""The table of terms still describes the source and the tests."""

import re

import pytest
from teeth.mutants import ROOT, SOURCE, listed_mutants

# These work out no bound that a claim rests on. They compare, or choose, what other files prove.
NO_BOUNDS = {
    "claims/certificate.py",
    "claims/checking.py",
    "claims/comparison.py",
    "claims/fit_comparison.py",
    "claims/invariance/certificate.py",
    "claims/invariance/quantiles.py",
    "claims/reach/certificate.py",
    "claims/stability/starts.py",
    "enclosure/mean/resolution.py",
}


@pytest.fixture(scope="module")
def mutants():
    """It raises LookupError if a listed term is not in the source."""
    return list(listed_mutants())


def test_every_term_applies_and_names_one_test(mutants):
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/*/test_*.py"))
    names = re.findall(r"^def (test_\w+)", source, re.MULTILINE)
    assert not {mutant.test for mutant in mutants if names.count(mutant.test) != 1}


def test_every_file_with_bounds_has_a_term(mutants):
    files = {path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("[!_]*.py")}
    assert files - {mutant.file for mutant in mutants} == NO_BOUNDS
