import os
import re
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.report import samples
from zsltool.report.content import Headline, Report, Scores
from zsltool.report.pages import ablation_page, report_page

CLASSES = [*samples.AWKWARD, *(f"scene_{at}" for at in range(717 - len(samples.AWKWARD)))]
ATTRIBUTES = [*samples.AWKWARD, *(f"part {at // 12}::value {at}" for at in range(312 - len(samples.AWKWARD)))]
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The largest report: SUN's classes, CUB's attributes, and as many examples as are ever shown."""
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(report_page(samples.report(CLASSES, ATTRIBUTES, examples=6)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def tab(browser, page):
    browser.get(page.as_uri())
    return browser


def column(tab, at):
    rows = "[...document.querySelectorAll('#classes tbody tr:not([hidden])')]"
    return tab.execute_script(f"return {rows}.map(row => row.cells[{at}].textContent)")


def test_the_largest_report_is_one_small_file(page):
    assert page.stat().st_size < 15e6
    links = re.findall(r'(?:src|href)="(.{,11})', page.read_text(encoding="utf-8"))
    assert links and all(link.startswith(("#", "data:image/")) for link in links)


def test_names_are_escaped(page):
    for html in (page.read_text(encoding="utf-8"), ablation_page(samples.ablation(samples.AWKWARD))):
        assert html.count("<script>") == 1 and "<img src=x" not in html
        assert "&lt;script&gt;" in html and "{{ 7 * 7 }}" in html


def test_a_report_leaves_out_what_the_run_lacks():
    html = report_page(Report("bare", Headline(validation=Scores(harmonic=41.26)), history={"final": []}))
    assert re.findall(r'<section id="(\w+)"', html) == ["results"]
    assert "41.3" in html and "validation estimates" in html
    assert not re.search("Honest|Test-tuned|redrawing|None", html)


def test_the_browser_shows_names_as_text_and_every_picture(tab):
    assert tab.title == tab.find_element(By.TAG_NAME, "h1").text == CLASSES[0]
    assert set(CLASSES[:6]) <= set(column(tab, 0))
    assert len(tab.find_elements(By.TAG_NAME, "section")) == 11
    assert tab.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert tab.get_log("browser") == []


def test_clicking_sorts_the_classes_and_typing_filters_them(tab):
    name, _, images, accuracy = tab.find_elements(By.CSS_SELECTOR, "#classes th button")
    images.click()
    assert column(tab, 2) == sorted(column(tab, 2), key=int)
    for descending in (False, True):
        accuracy.click()
        *values, gap = column(tab, 3)
        assert (values, gap) == (sorted(values, key=float, reverse=descending), "–")
    name.click()
    assert [text for text in column(tab, 0) if text.startswith("scene")] == CLASSES[len(samples.AWKWARD) :]
    tab.find_element(By.CSS_SELECTOR, "#classes input").send_keys("SCENE_70")
    assert column(tab, 0) == ["scene_70", *(f"scene_70{at}" for at in range(9))]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen(tab, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    tab.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    assert tab.execute_script("return document.documentElement.scrollWidth") <= width
