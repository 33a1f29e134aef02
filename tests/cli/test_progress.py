import io
import itertools
import sys
import time

import numba

from gpcert.app.cli.output import showing_progress


def test_compiling_is_explained_once(capsys):
    with showing_progress():
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err.count("Compiling") == 1


def test_a_pipe_gets_a_line_with_the_time_remaining(capsys, monkeypatch):
    monkeypatch.setattr(time, "monotonic", itertools.count(0, 6).__next__)
    with showing_progress() as progress:
        progress("growing", 0.0)
        progress("growing", 0.25)
        progress("growing", 0.5)
    assert capsys.readouterr() == ("", "growing: 50%, about 12 s left\n")


def test_a_terminal_gets_a_bar_with_the_stage_as_plain_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with showing_progress() as progress:
        progress("[/x]", 0.5)
    assert "[/x]" in terminal.getvalue()
    assert "50%" in terminal.getvalue()
