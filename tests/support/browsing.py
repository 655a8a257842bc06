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
