"""The HTML, as a browser shows it."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from lit_crdp.report import describe
from lit_crdp.report.content import Chart
from lit_crdp.report.files import write_page
from tests.report.folders import HOSTILE, add_analysis, add_attack, make_run, make_sweep

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
COUNT_MARKS = """figures => figures.map(figure => {
    const svg = figure.querySelector('svg');
    const marks = [...svg.querySelectorAll('[clip-path]')].filter(mark => {
        const box = mark.getBoundingClientRect();
        return box.width > 0 && box.height > 0;  // which leaves out grid lines
    });
    return svg.getBoundingClientRect().height > 100 ? marks.length : 0;
})"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--disable-gpu", "--no-first-run"]
        )


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and checks that it draws every chart, fetches nothing and runs nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    for event in ("console", "pageerror"):
        page.on(event, lambda happening: events.append(happening))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

    def open_report(*paths):
        report = describe(paths)
        address = write_page(report, tmp_path / "page.html").as_uri()
        page.goto(address)
        marks = page.eval_on_selector_all("figure", COUNT_MARKS)
        assert len(marks) == len(list(report.blocks(Chart))) > 0 and all(marks)
        assert events == [address] and page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield open_report
    page.close()


def test_a_real_run(opened, finished_tiny_run):
    page = opened(finished_tiny_run)
    assert page.locator("svg image").count() == 3 * 8
    with page.expect_download() as download:
        page.get_by_text("CSV").first.click()
    assert Path(download.value.path()).read_text().startswith("Measure,Share,")


def test_an_ensemble_whose_class_names_stay_text(opened, tmp_path):
    run = make_run(
        tmp_path / HOSTILE[2], HOSTILE, labels=[0, 1, 2, 3], predictions=[0, 1, 2, 0], radii=[1.0] * 4
    )
    add_analysis(run)
    page = opened(run.path)
    assert page.inner_text("h1") == page.title() == HOSTILE[2]
    for place in ("td", "svg text"):
        assert set(HOSTILE) <= set(page.locator(place).all_text_contents())


def test_a_comparison_whose_run_names_stay_text(opened, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "_hidden", *HOSTILE[1:]]
    runs = [make_run(tmp_path / name, epochs=2) for name in names]
    add_attack(runs[0])
    page = opened(*(run.path for run in runs))
    for place in ("th", "svg text"):
        assert set(names) <= set(page.locator(place).all_text_contents())


def test_a_sweep_whose_reasons_stay_text(opened, tmp_path):
    page = opened(make_sweep(tmp_path / "sweep", reason=HOSTILE[0]).path)
    assert page.locator("td").all_text_contents().count(HOSTILE[0]) == 3
