"""End-to-end test of a course notebook in JupyterLab and Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from paths import ROOT
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
TIMEOUT_SECONDS = 300
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # keep every cell in the page
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextmanager
def open_jupyter_lab(directory):
    """Serve a copy of the course with isolated settings; yield a page and a URL template."""
    for name in ("notebooks", "figures"):
        shutil.copytree(ROOT / name, directory / "course" / name)
    for name, settings in SETTINGS.items():
        settings_path = (
            directory / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        )
        settings_path.parent.mkdir(parents=True)
        settings_path.write_text(json.dumps(settings))
    token = secrets.token_hex()
    jupyter_directories = {
        "JUPYTER_CONFIG_DIR": directory / "config",
        "JUPYTER_RUNTIME_DIR": directory / "runtime",
    }
    options = [
        "--ip=127.0.0.1",
        "--port=0",
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, "--LabApp.extension_manager=readonly"],
        cwd=directory / "course",
        env=os.environ | jupyter_directories | {"JUPYTER_TOKEN": token},
    )
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not list(directory.glob("runtime/jpserver-*-open.html")):  # written after the .json
            assert server.poll() is None, "JupyterLab exited during startup"
            assert time.monotonic() < deadline, f"no server after {TIMEOUT_SECONDS} s"
            time.sleep(0.2)
        port = json.loads(next(directory.glob("runtime/jpserver-*.json")).read_text())["port"]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
            page = browser.new_page(viewport={"width": 1300, "height": 900})
            page.set_default_timeout(1000 * TIMEOUT_SECONDS)
            yield page, f"http://127.0.0.1:{port}/lab/tree/notebooks/{{}}?reset&token={token}"
    finally:
        server.terminate()
        server.wait()


def run_all_cells(page, url):
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_slider_change_updates_the_image(tmp_path):
    with open_jupyter_lab(tmp_path) as (page, url_template):
        run_all_cells(page, url_template.format("02_flow_extraction.ipynb"))
        explorer = page.locator(".widget-vbox").first
        image = explorer.locator("img")
        initial_screenshot, initial_source = image.screenshot(), image.get_attribute("src")
        explorer.locator(".noUi-handle").press("Home")
        expect(image).not_to_have_attribute("src", initial_source, timeout=1000 * TIMEOUT_SECONDS)
        expect(explorer.locator(".widget-readout")).to_have_text("0")
        assert image.screenshot() != initial_screenshot
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0
        assert page.get_by_alt_text("Four arms").evaluate("image => image.naturalWidth") > 0
