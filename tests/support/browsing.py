"""The web page on a loopback port, and headless Chromium to look at it."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.servers import unavailable
from tradex.web.app import create_app

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
)


@contextmanager
def serving(project, **options):
    """Gives the page's address."""
    server = uvicorn.Server(uvicorn.Config(create_app(project._workspace, **options), log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def chromium(profile):
    from selenium import webdriver

    browser, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (browser and driver):
        unavailable("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * is_root):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def emulate(browser, width, scheme="light", height=800):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    theme = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", theme)


def find(browser, selector):
    return browser.find_element("css selector", selector)


def text_of(browser, selector="main"):
    """What is shown of the first match, with single spaces. Empty if there is none."""
    return " ".join(
        browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector).split()
    )


def texts_of(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((one) => one.textContent)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def wait_for(browser, selector, text):
    from selenium.common.exceptions import JavascriptException
    from selenium.webdriver.support.wait import WebDriverWait

    waiting = WebDriverWait(browser, 90, 0.1, [JavascriptException])
    waiting.until(lambda _: text in text_of(browser, selector), f"{selector} never says {text}")


def follow(browser, text, within="main"):
    """Open the first link with this text."""
    browser.get(find(browser, within).find_element("partial link text", text).get_attribute("href"))
