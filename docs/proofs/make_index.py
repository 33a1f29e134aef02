"""Rewrite the tables in index.md from the first sentence of each module under `gpcert.proof`."""

import ast
import re
from pathlib import Path

INDEX = Path(__file__).with_name("index.md")
SOURCE = Path(__file__).resolve().parents[2] / "src" / "gpcert"
MARKER = "<!-- The rest of this page is written by make_index.py. -->\n"
LAYERS = ("arithmetic", "enclosure", "claims")


def index_text() -> str:
    proof = SOURCE / "proof"
    packages = [path.parent for name in LAYERS for path in (proof / name).rglob("__init__.py")]
    packages.sort(key=lambda folder: (LAYERS.index(folder.relative_to(proof).parts[0]), folder))
    opening = INDEX.read_text(encoding="utf-8").partition(MARKER)[0]
    return opening + MARKER + "".join(map(_table, [*packages, proof]))


def _table(package: Path) -> str:
    rows = [_row(path) for path in sorted(package.glob("[!_]*.py"))]
    if not rows:
        return ""
    heading = f"\n## `{package.relative_to(SOURCE).as_posix()}/`\n\n"
    columns = "| File | Contract | Derivation |\n|---|---|---|\n"
    return f"{heading}{_docstring(package / '__init__.py')}\n\n{columns}{''.join(rows)}"


def _row(path: Path) -> str:
    text = _docstring(path)
    contract = " ".join(text.partition("\n\n")[0].split()).replace("|", "\\|")
    pages = dict.fromkeys(re.findall(r"docs/proofs/([\w-]+)\.md", text))
    return f"| `{path.name}` | {contract} | {', '.join(f'[{p}]({p}.md)' for p in pages)} |\n"


def _docstring(path: Path) -> str:
    return ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""


if __name__ == "__main__":
    INDEX.write_text(index_text(), encoding="utf-8")
