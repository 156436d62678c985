"""Pictures in real browsers, and as a notebook saves them."""

import base64
import io
import re
import shutil
import socket
from contextlib import contextmanager

import pytest
from marionette_driver import Wait
from marionette_driver.marionette import Marionette
from PIL import Image, ImageFont
from playwright.sync_api import sync_playwright

import layoutir as lir
from layoutir.diagrams import raster
from tests.support.kernels import needs

PAIR = "document.querySelectorAll('[data-key=\"3999\"]')"
READOUT = "document.querySelector('.readout')"


@contextmanager
def chromium(url, _):
    """Gives a way to evaluate a script, and one to move the pointer."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking"]
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=quiet
        ).new_page()
        page.goto(url)
        yield page.evaluate, page.mouse.move


@contextmanager
def firefox(url, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    browser = Marionette(
        bin=shutil.which("firefox-esr"),
        port=port,
        headless=True,
        workspace=str(folder),
        gecko_log=str(folder),
    )
    try:
        browser.start_session()
        browser.set_window_rect(width=1440, height=900)
        browser.navigate(url)
        yield (
            lambda script: browser.execute_script(f"return {script}"),
            lambda x, y: browser.actions.sequence("pointer", "mouse").pointer_move(x, y).perform(),
        )
    finally:
        browser.cleanup()


@needs("chromium", "firefox-esr")
@pytest.mark.parametrize("browser", [chromium, firefox])
def test_hovering_lights_the_partner(browser, tmp_path):
    bundle, _ = lir.draw("crouton", (1, 10, 10, 40))._repr_mimebundle_()
    path = tmp_path / "output.html"
    path.write_text(f"<meta charset=utf-8>{bundle['text/html']}<p style='height:3000px'>", "utf-8")
    with browser(path.as_uri(), tmp_path) as (evaluate, move):

        def lights(count):
            Wait(None, timeout=20).until(
                lambda _: evaluate("document.querySelectorAll('.lit').length") == count
            )

        fill = f"getComputedStyle({PAIR}[1].querySelector('rect')).fill"
        before, cell = evaluate(fill), evaluate(f"{PAIR}[0].getBoundingClientRect().toJSON()")
        move(x := int(cell["x"]) + 5, y := int(cell["y"]) + 5)
        lights(2)
        text, box = evaluate(f"[{READOUT}.textContent, {READOUT}.getBoundingClientRect().toJSON()]")
        assert evaluate(fill) != before and "[0, 9, 9, 39] → physical [0, 1, 1, 1, 1, 1, 7]" in text
        assert abs(box["y"] - y) < 50 and box["left"] < x + 50 < box["right"]
        evaluate("scrollTo(0, 2000)")
        lights(0)
        assert evaluate(f"{READOUT}.getAttribute('visibility')") == "hidden"


def test_a_saved_output_is_a_picture_without_scripts_or_styles():
    for subject in (lir.draw("nChw8c", (1, 3, 2, 2)), lir.Chain((3,)).flip()):
        bundle, _ = subject._repr_mimebundle_()
        (png,) = re.fullmatch(
            r'<div><img src="data:image/png;base64,(.*?)" (?s:.*)/></div>', bundle["text/html"]
        ).groups()
        assert (
            png == bundle["image/png"] and Image.open(io.BytesIO(base64.b64decode(png))).width > 500
        )


def test_a_png_is_legible_without_fonts(monkeypatch):
    def drawn(title):
        return lir.draw(lir.layouts.Layout(lambda i: [i], title, ""), (3,)).png()

    monkeypatch.setattr(raster, "_font", lambda size, _: ImageFont.load_default(2 * size))
    assert drawn("a → b") == drawn("a -> b") != drawn("a b")


def test_banks_and_undefined_cells_can_be_told_apart():
    svg = lir.draw("a", (32,), overlay="banks").svg()
    assert len(set(re.findall(r'bank \d+</title><rect[^>]* fill="(#\w+)"', svg))) == 32
    diagram = lir.draw(lambda i: [i + 1], (1,), pad_value=lir.undef)
    x, y, _ = next(item for item in diagram._page.shapes() if getattr(item[2], "label", "") == "?")
    image = Image.open(io.BytesIO(diagram.png()))
    assert len({image.getpixel((round(2 * x) + k, round(2 * y))) for k in range(2, 30)}) == 2
