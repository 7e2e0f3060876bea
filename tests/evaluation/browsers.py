"""Chromium and Firefox behind the few calls that the report's tests need."""

import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

# Added to the page's own copy, since Marionette has no event for a script's error.
_WATCH = """<script>
faults = [];
onerror = (text) => { faults.push(text) };
onunhandledrejection = ({ reason }) => { faults.push(String(reason)) };
{}</script>"""
_NARROWEST_WINDOW = 500  # of Firefox


def wait_for(condition, what):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, what
        time.sleep(0.02)


class Browser:
    def show(self, folder, width=1000, script=""):
        """Open a copy that has no other file beside it, and that runs the ``script`` first."""
        page = Path(folder, "report.html").read_text("utf-8")
        page = page.replace("<main>", _WATCH.replace("{}", script) + "<main>", 1)
        Path("alone.html").write_text(page, "utf-8")
        self.open(Path("alone.html").absolute(), width)
        return self._started()

    def reload(self):
        assert not self.faults()
        self.load_again()
        return self._started()

    def _started(self):
        self.until("document.querySelector('#tally')?.textContent != ''")
        return self

    def until(self, expression):
        wait_for(lambda: self.run(expression), expression)

    def await_views(self, *ids):
        """Wait until just these dialogs are open, and the history has followed."""
        wanted = repr(",".join(ids))
        self.until(f"[...document.querySelectorAll('dialog[open]')].map(e => e.id) == {wanted}")
        self.until(f"Object.keys(history.state ?? {{}}) == {wanted}")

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
        own = "alone.html", "other.html"
        page.on("request", lambda r: r.url.endswith(own) or self._faults.append(r.url))
        self.run, self.click, self.type = page.evaluate, page.click, page.fill
        self.load_again, self.back = page.reload, page.go_back

    def open(self, file, width):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.goto("about:blank")  # or the same file would keep its state in the history
        self.page.goto(file.as_uri())

    def visit(self, file):
        self.page.goto(Path(file).absolute().as_uri())

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end)
        self.page.mouse.up()

    def wheel(self, place, pixels):
        self.page.mouse.move(*place)
        self.page.mouse.wheel(0, pixels)

    def download(self):
        with self.page.expect_download() as started:
            self.click("#download")
        started.value.save_as(started.value.suggested_filename)

    def faults(self):
        return self._faults + self.run("window.faults ?? []")


class Firefox(Browser):
    def __init__(self, driver, downloads):
        self._driver, self._downloads = driver, downloads
        self.load_again, self.back = driver.refresh, driver.go_back

    def open(self, file, width):
        """A phone's width takes a frame."""
        self._driver.navigate("about:blank")
        self._driver.set_window_rect(width=max(width, 1000), height=900)
        if width >= _NARROWEST_WINDOW:
            self.visit(file)
        else:
            Path("frame.html").write_text(f'<iframe src="{file.name}" width={width} height=600>')
            self.visit("frame.html")
            self._driver.switch_to_frame(0)

    def visit(self, file):
        self._driver.navigate(Path(file).absolute().as_uri())

    def press(self, *keys):
        """Takes Playwright's names, such as ``Control+v``."""
        from marionette_driver.keys import Keys

        actions = self._driver.actions.sequence("key", "keyboard")
        for chord in keys:
            names = chord.replace("Arrow", "Arrow_").split("+")
            held = [name if len(name) == 1 else getattr(Keys, name.upper()) for name in names]
            for key in held:
                actions.key_down(key)
            for key in held[::-1]:
                actions.key_up(key)
        actions.perform()

    def drag(self, start, end):
        mouse = self._driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(*start).pointer_down().pointer_move(*end).pointer_up().perform()

    def wheel(self, place, pixels):
        self._driver.actions.sequence("wheel", "wheel").scroll(*place, 0, pixels).perform()

    def download(self):
        self.click("#download")
        file = self._downloads / "corrections.csv"
        wait_for(lambda: [*self._downloads.iterdir()] == [file] and file.stat().st_size, file)
        shutil.move(file, file.name)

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
    (downloads := folder / "downloads").mkdir()
    settings |= {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    settings |= {"browser.download.alwaysOpenPanel": False}
    places = {"gecko_log": str(folder / "firefox.log"), "workspace": str(folder)}
    driver = Marionette(bin=program, headless=True, port=0, prefs=settings, **places)
    try:
        driver.start_session()
        yield Firefox(driver, downloads)
    finally:
        driver.cleanup()
