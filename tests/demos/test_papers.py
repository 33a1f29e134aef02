import pytest

import gpcert
from gpcert.app.papers.redrawing import redraw


def notes_of(name, folder):
    [(path, notes)] = redraw([name], folder, lambda stage, fraction: None)
    assert path.read_bytes().startswith(b"\x89PNG")
    return notes


def test_figure_7_shows_the_papers_three_cases(tmp_path):
    small, middling, large = notes_of("vinogradska-7", tmp_path)
    assert ": proved; 12 of 12" in small
    assert ": proved; 12 of 12" in middling
    assert "not proved" in large and "12 of 12" not in large


def test_an_unknown_figure_is_refused_before_any_is_drawn(tmp_path):
    with pytest.raises(gpcert.InputError, match="did you mean 'griffioen-1'"):
        next(redraw(["vinogradska-4", "grifioen-1"], tmp_path, print))
    assert not list(tmp_path.iterdir())
