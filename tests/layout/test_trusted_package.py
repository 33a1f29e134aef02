"""The proof package stays small enough to audit: what it imports, and what `check` runs."""

import ast
import runpy
import subprocess
import sys
from collections import Counter

import pytest
from saved.make import PRESENT
from support import ROOT

SOURCE = ROOT / "src" / "gpcert"
TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py")}
PROOFS = sorted(path for path in TREES if path.is_relative_to(SOURCE / "proof"))
ALLOWED = (
    *("abc", "collections", "copy", "dataclasses", "fractions", "functools", "itertools"),
    *("math", "re", "threading", "typing"),
    *("numpy", "scipy.linalg"),
    *("gpcert._base.errors", "gpcert._base.progress", "gpcert._base.values"),
    *("gpcert._jit", "gpcert.model", "gpcert.proof"),
)
SAMPLING = {"random", "default_rng", "sample", "sample_ball"}


def imported_modules(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_proofs_import_only_what_is_allowed():
    refused = [
        f"{path.relative_to(SOURCE)} imports {module}"
        for path in PROOFS
        for module in imported_modules(TREES[path])
        if not f"{module}.".startswith(tuple(f"{name}." for name in ALLOWED))
    ]
    assert not refused


def test_proofs_draw_no_samples():
    for path in PROOFS:
        nodes = list(ast.walk(TREES[path]))
        names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
        assert not names & SAMPLING, path


@pytest.mark.parametrize("name", ["stability-proved", "reach-tubes", "invariant-nested"])
def test_checking_a_file_imports_no_search(name):
    program = "import sys, gpcert; gpcert.check(gpcert.load(sys.argv[1])); print(*sys.modules)"
    command = [sys.executable, "-c", program, str(PRESENT / f"{name}.gpcert")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    packages = {module.split(".")[1] for module in modules if module.startswith("gpcert.")}
    assert packages <= {"_base", "_jit", "model", "proof", "results", "io"}


def test_the_manuals_index_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "proofs" / "make_index.py"))
    is_current = script["INDEX"].read_text(encoding="utf-8") == script["index_text"]()
    assert is_current, "run python docs/proofs/make_index.py"


def test_no_two_classes_share_a_name():
    classes = (
        node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    names = Counter(node.name.lstrip("_") for node in classes)
    assert not [name for name, count in names.items() if count > 1]
