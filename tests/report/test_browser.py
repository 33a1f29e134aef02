"""The report in a real browser, which must need no network."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import write_scalar_problem

import gpcert

MARKUP = "<img src=x onerror=alert(1)></script>$a_$ & 水"
NAMES = [MARKUP, "b", "c"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a report, and afterwards requires that it ran cleanly and fetched nothing."""
    page, events = browser.new_context(offline=True).new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda asked: asked.is_navigation_request() or events.append(asked.url))

    def opened(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield opened
    page.close()
    assert events == []


@pytest.fixture(scope="module")
def three_states(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sections = {
        "model": {
            "states": NAMES,
            "prior_mean": {"A": 0.5 * np.eye(3)},
            "noise_std": [0.15, 0.15, 0.15],
        },
        "domain": {"box": [[-1, 1]] * 3},
        "reach": {
            "target": {"box": [[-0.5, 0.5]] * 3},
            "horizon": 1,
            "probability": 0.9,
            "method": "quadrature",
        },
        "invariant": {"probability": 0.9, "method": "global"},
    }
    assert gpcert.run(gpcert.make_problem(sections), folder).exit_status == 0
    return folder


def test_it_opens_with_the_verdicts_and_ends_with_the_command(visit, tmp_path):
    gpcert.run(write_scalar_problem(tmp_path), tmp_path)
    page = visit(tmp_path)
    verdicts = page.locator("section").first
    expect(verdicts.locator(".badge")).to_have_text(["proved"] * 3 + ["estimate"] * 2)
    expect(verdicts).to_contain_text("drawn afresh")
    for section in ("model", "stability", "reach", "invariant", "propagate", "stationary"):
        expect(page.locator(f"#{section} svg[role=img]").first).to_be_visible()
    expect(page.locator("#reproduce")).to_contain_text(f"gpcert run {tmp_path / 'problem.toml'}")
    expect(page.locator("#reproduce")).to_contain_text(f"gpcert {gpcert.__version__}")
    assert (tmp_path / "report.html").stat().st_size < 5e6


def test_markup_in_a_name_stays_text(visit, three_states):
    page = visit(three_states)
    expect(page.locator("#invariant .view:visible .axis")).to_have_text([MARKUP, "b"])
    assert page.locator("img[onerror]").count() == 0
    assert page.locator("script").count() == 1


def test_the_reader_picks_the_axes_and_the_slice(visit, three_states):
    figure = visit(three_states).locator("#reach figure")
    figure.get_by_label("Axes").select_option("b and c")
    view = figure.locator(".view:visible")
    expect(view.locator(".axis")).to_have_text(["b", "c"])
    middle = view.locator(".slice:visible image").get_attribute("href")
    view.get_by_label("Slice").select_option(index=1)
    assert view.locator(".slice:visible image").get_attribute("href") != middle


def test_proved_and_estimated_do_not_look_alike(visit, three_states):
    page = visit(three_states)
    proved = page.locator("#invariant .view:visible svg svg path").first
    estimated = page.locator("#reach .view:visible .slice:visible path").first
    assert proved.get_attribute("stroke") != estimated.get_attribute("stroke")
    assert proved.get_attribute("stroke-dasharray") is None
    assert estimated.get_attribute("stroke-dasharray")


def test_it_fits_on_paper(visit, three_states):
    page = visit(three_states)
    page.set_viewport_size({"width": 670, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 670
    assert page.pdf().startswith(b"%PDF")
