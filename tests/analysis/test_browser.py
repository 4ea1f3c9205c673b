"""The HTML report, as a real browser shows it."""

import itertools

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hybrid
from hybrid.cli import main
from tests.support.browser import chromium
from tests.support.chains import HOSTILE_NAMES, chain, hostile_chain

RECTANGLES = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True, viewport={"width": 1100, "height": 800}) as context:
        yield context.new_page()


def report_of(model, folder):
    onnx.save(model, folder / "net.onnx")
    result = CliRunner().invoke(main, ["inspect", str(folder / "net.onnx"), "--html", str(folder / "net.html")])
    assert result.exit_code == 0, result.output
    return (folder / "net.html").as_uri()


def assert_names_are_text(page):
    assert page.locator("body script, body img, body b, body i").count() == 0
    assert page.title() != "run"
    assert set(HOSTILE_NAMES) <= set(page.locator("td").all_inner_texts())


def test_the_report_is_one_file_in_which_names_are_text(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    url = report_of(hostile_chain(), tmp_path)
    page.goto(url)
    assert requests == [url]
    assert page.locator("h2").all_inner_texts() == ["Partition", "Accelerator time (modelled)", "Archive"]
    assert 'a"]; (Sigmoid)' in page.locator("svg text").all_text_contents()
    assert_names_are_text(page)


def test_names_are_text_in_a_notebooks_cells(page):
    model = hybrid.compile(hostile_chain())
    reports = hybrid.explain(model), hybrid.profile(model), hybrid.compare(model, np.ones((2, 2, 4, 4), np.float32))
    page.set_content("".join(report._repr_html_() for report in reports))
    assert_names_are_text(page)


def test_the_page_follows_the_readers_theme(page, tmp_path):
    page.goto(report_of(chain(["Conv", "Tanh"]), tmp_path))
    for theme, colour in ("light", "rgb(0, 0, 0)"), ("dark", "rgb(255, 255, 255)"):
        page.emulate_media(color_scheme=theme)
        assert page.locator("svg text").first.evaluate("text => getComputedStyle(text).fill") == colour


@pytest.mark.parametrize("nodes", [5, 500])
def test_the_picture_stays_legible(page, tmp_path, nodes):
    operators = ["Conv", "Relu", "Conv", "Relu", "Sigmoid"] * (nodes // 5)
    page.goto(report_of(chain(operators), tmp_path))
    picture = page.locator("svg").bounding_box()
    cards = page.locator(".card rect").evaluate_all(RECTANGLES)
    groups = page.locator(".card").evaluate_all(RECTANGLES)
    assert len(cards) == 2 * nodes // 5 + 2
    assert all(group["width"] <= card["width"] + 1 for group, card in zip(groups, cards, strict=True))
    assert all(card["right"] <= picture["x"] + picture["width"] for card in cards)
    assert all(a["right"] < b["left"] or a["bottom"] < b["top"] for a, b in itertools.pairwise(cards))
    assert min(text["height"] for text in page.locator("svg text").evaluate_all(RECTANGLES)) >= 10
