"""The report in a real browser."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import shapely
from PIL import Image

from landlens import detect_change
from landlens.io.cog_writer import LegendClass
from landlens.report.images import render_overlay
from tests.helpers import generate_texture, write_raster, write_vector

HTML_FILE_NAME = '<img src=x onerror="document.title=1">'
INSPECTION_SCRIPT = """<script>addEventListener("load", () => {
  const $ = (selector) => document.querySelector(selector);
  const getState = () => [getComputedStyle($(".left")).clipPath, $("#overlay").checkVisibility()];
  const before = getState();
  $("#swipe").value = 20;
  $("#swipe").dispatchEvent(new Event("input"));
  $("#toggle").click();
  document.body.dataset.state = JSON.stringify({
    before, after: getState(), title: document.title, text: document.body.innerText,
    images: [...document.images].map((image) => [image.src.slice(0, 5), image.naturalWidth > 0]),
  });
});</script>"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory, before = tmp_path_factory.mktemp("page"), generate_texture().astype(np.uint8)
    after = before.copy()
    after[:, 60:80, 100:120] = 250
    zone = shapely.box(500_000, 3_599_800, 500_240, 3_600_000)
    return detect_change(
        write_raster(directory / f"{HTML_FILE_NAME}.tif", before),
        write_raster(directory / "{{ 7 * 7 }}.tif", after),
        zones=write_vector(directory / "zones.gpkg", [zone], name=["</table><b>地块</b>"]),
    )


@pytest.fixture(scope="module")
def page_state(result, tmp_path_factory):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    directory = tmp_path_factory.mktemp("browser")
    page = directory / "page.html"
    page.write_bytes(
        result.report.read_bytes().replace(b"</body>", INSPECTION_SCRIPT.encode() + b"</body>")
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={directory}"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, check=True, timeout=120)
    return json.loads(html.unescape(re.search(r'data-state="([^"]*)"', dom.stdout.decode())[1]))


def test_report_swipe_and_toggle_update_viewer(page_state):
    assert ("50%" in page_state["before"][0], page_state["before"][1]) == (True, True)
    assert ("80%" in page_state["after"][0], page_state["after"][1]) == (True, False)


def test_report_embeds_decodable_images(page_state):
    assert page_state["images"] == [["data:", True]] * 7


def test_report_escapes_user_text(page_state):
    assert page_state["title"].startswith("Change detection")
    for text in (HTML_FILE_NAME, "{{ 7 * 7 }}", "</table><b>地块</b>", "400 m²"):
        assert text in page_state["text"]


def test_repr_html_uses_sandboxed_iframe(result):
    markup = result._repr_html_()
    assert markup.startswith('<iframe sandbox="allow-scripts"')
    assert markup.count("<") == 2


def test_render_overlay_keeps_single_pixel_visible_at_half_size():
    codes = np.zeros((1600, 40))
    codes[21, 21] = 1
    uri = render_overlay("", codes, {1: LegendClass("changed", (255, 0, 0))}).uri
    image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    assert np.asarray(image.reduce(2))[..., 3].max() == 255
