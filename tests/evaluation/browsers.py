"""Chromium and Firefox behind the few calls that the report's tests need."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

# Added to the page's own copy, since Marionette has no event for a script's error.
_WATCH = "<script>faults = []; onerror = (text) => { faults.push(text) }</script>"


class Browser:
    def show(self, folder, width=1000):
        """Open a copy that has no other file beside it."""
        page = Path(folder, "report.html").read_text("utf-8")
        Path("alone.html").write_text(page.replace("<main>", _WATCH + "<main>", 1), "utf-8")
        self.open(Path("alone.html").absolute(), width)
        return self

    def each(self, selector, expression):
        """That of each match, which it calls ``e``."""
        return self.run(f"[...document.querySelectorAll({selector!r})].map(e => {expression})")

    def texts(self, selector):
        return self.each(selector, r"e.innerText.trim().replace(/\s+/g, ' ')")

    def cells(self, section):
        cell = r"cell => cell.textContent.trim().replace(/\s+/g, ' ')"
        return self.each(f"{section} tbody tr", f"[...e.cells].map({cell})")


class Chromium(Browser):
    def __init__(self, page):
        self.page, self._faults = page, []
        page.on("console", lambda message: self._faults.append(message.text))
        page.on("request", lambda r: r.url.endswith("alone.html") or self._faults.append(r.url))
        self.run, self.click, self.type = page.evaluate, page.click, page.fill

    def open(self, file, width):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto(file.as_uri())

    def faults(self):
        return self._faults + self.run("window.faults ?? []")


class Firefox(Browser):
    def __init__(self, driver):
        self._driver = driver

    def open(self, file, width):
        """In a frame, since no window is as narrow as a phone."""
        Path("frame.html").write_text(f'<iframe src="{file.name}" width={width} height=600>')
        self._driver.navigate(Path("frame.html").absolute().as_uri())
        self._driver.switch_to_frame(0)

    def run(self, expression):
        return self._driver.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self._driver.find_element("css selector", selector).click()

    def type(self, selector, text):
        field = self._driver.find_element("css selector", selector)
        field.clear()
        field.send_keys(text)

    def faults(self):
        return self.run("window.faults ?? []")


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"No {names[0]}")


@contextmanager
def chromium(_):
    """With the light theme."""
    from playwright.sync_api import sync_playwright

    program = _program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=program,
            chromium_sandbox=hasattr(os, "geteuid") and os.geteuid() != 0,  # root cannot have one
            args=["--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        yield Chromium(browser.new_page(offline=True))


@contextmanager
def firefox(folder):
    """With the dark theme. Playwright drives only a Firefox of its own making."""
    from marionette_driver.marionette import Marionette

    program = _program("firefox-esr", "firefox")
    settings = {"ui.systemUsesDarkTheme": 1, "network.dns.disabled": True}
    places = {"gecko_log": str(folder / "firefox.log"), "workspace": str(folder)}
    driver = Marionette(bin=program, headless=True, port=0, prefs=settings, **places)
    try:
        driver.start_session()
        driver.set_window_rect(width=1200, height=900)
        yield Firefox(driver)
    finally:
        driver.cleanup()
