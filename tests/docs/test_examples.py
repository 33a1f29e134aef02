"""The manual's examples, run in order as a reader would run them."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT

import gpcert
from gpcert.app.cli.process import run_command

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NAMED_FILE = re.compile(r"# (\S+\.\w+)\n(.*)", re.DOTALL)
CODE_PATH = re.compile(r"`((?:\w+/)*\w+\.py)`")


def follow(page):
    """Write each block that starts with a file's name, and run the shell and Python blocks."""
    names = {}
    for language, code in BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8")):
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                assert run_command(shlex.split(line)[1:]) == 0, line
        elif named := NAMED_FILE.match(code):
            Path(named[1]).write_text(named[2], encoding="utf-8")
    return names


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial(capsys):
    follow("tutorial.md")
    assert "inside\n1\n1\n0\n" in capsys.readouterr().out
    assert "linear law, with gain = [[-6, -2]]" in Path("results/report.html").read_text("utf-8")
    answers = gpcert.load("results/reach.gpcert").query([[0.15, 0], [0.3, -0.8], [0.5, 0]])
    assert answers["inside"].tolist() == [1, 1, 0]
    assert answers["upper"][2] < 0.01


def test_the_python_page():
    assert follow("python.md")["future"].mean[-1] == pytest.approx([0], abs=0.1)


def test_the_python_page_lists_every_name():
    text = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert [name for name in gpcert.__all__ if f"`{name}" not in text] == []


@pytest.mark.parametrize("page", ["architecture.md", "papers.md"])
def test_the_files_that_a_page_names_exist(page):
    paths = CODE_PATH.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))
    assert paths
    assert [path for path in paths if not (ROOT / "src/gpcert" / path).exists()] == []
