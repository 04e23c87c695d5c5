"""The status page in a real browser. With SCREENSHOTS set to a folder, pictures of the page are left there."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import Error, expect, sync_playwright

from support.monitoring import BAD_KEY, CLASSES, HOSTILE_DATASET, TOKEN, http_port, serve_site, training

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# The browser's own traffic is turned off, and no name but the daemon's address resolves.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if path is None:
        pytest.fail("this check needs Chromium: install it (apt-get install chromium), or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with serve_site(root, "--http", "0", "--cache-dir", root / "cache", token=TOKEN) as daemon:
        daemon.url = f"http://127.0.0.1:{http_port(daemon.log)}/"
        yield daemon


@pytest.fixture
def page(browser, daemon):
    """It must load nothing from elsewhere, keep the token out of its URLs, and break no policy."""
    credentials = {"username": "anyone", "password": TOKEN}
    with browser.new_context(http_credentials=credentials, viewport={"width": 1280, "height": 900}) as context:
        page, urls, errors = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Failed to load resource" in line.text or errors.append(line.text))
        page.goto(daemon.url)
        expect(page.locator("#tiles img")).to_have_count(16)
        yield page
        assert errors == []
        assert [url for url in urls if not url.startswith((daemon.url, "data:", "blob:")) or "ouvre" in url] == []


def keep_screenshot(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


@pytest.mark.parametrize("credentials", [None, {"username": "anyone", "password": "wrong"}])
def test_nothing_is_shown_without_the_token(browser, daemon, credentials):
    with browser.new_context(http_credentials=credentials) as context:
        page = context.new_page()
        assert page.goto(daemon.url + "healthz").status == 200
        # A browser without a window cannot ask for a password, and may then fail instead of showing the refusal.
        with page.expect_response(daemon.url) as response, contextlib.suppress(Error):
            page.goto(daemon.url)
        assert response.value.status == 401
        assert page.locator("#verdict").count() == 0


def test_hostile_names_stay_text(page):
    page.select_option("select", value=HOSTILE_DATASET)
    for text in (*CLASSES[:3], BAD_KEY, "bad record", "esc\\x1b[2J\\n\\u202egnp", "latin-\\xe9.png"):
        expect(page.locator("#tiles")).to_contain_text(text)
    expect(page.locator("#bad")).to_contain_text(BAD_KEY)
    expect(page.locator("#bad")).to_contain_text('<img src=x onerror="window.hacked=1">')
    page.locator("#bad td").nth(1).hover()
    assert page.evaluate("window.hacked") is None
    assert page.locator("body script, body b, img:not([src^='data:image/png'])").count() == 0
    keep_screenshot(page, "names")
    page.set_viewport_size({"width": 380, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    keep_screenshot(page, "narrow")


def test_the_preview_follows_the_form(page):
    positions = page.locator("#tiles .heading .faint")
    page.fill("[name=position]", "81234")
    page.get_by_role("button", name="Show").click()
    expect(positions.first).to_have_text("81234")
    page.get_by_role("button", name="Next").click()
    expect(positions.first).to_have_text("81250")
    assert (
        page.locator("#tiles img").evaluate_all(
            "all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))"
        )
        == [32] * 16
    )
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as PNG").click()
    assert Image.open(download.value.path()).format == "PNG"
    page.fill("[name=seed]", "9" * 30)
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#note")).to_contain_text("seed must be at most")


def test_the_picture_is_live_and_outlasts_a_restart(page, daemon):
    heading = page.locator("#bottleneck")
    expect(heading).to_have_text("Idle")
    with training(daemon.address, "slow", token=TOKEN):
        expect(heading).to_have_text("Bottleneck: workers")
        expect(page.locator("#reason")).to_contain_text("Trainers wait")
        expect(page.locator("#streams")).to_contain_text("slow")
        keep_screenshot(page, "live")
    expect(heading).to_have_text("Idle")
    daemon.stop(signal.SIGKILL)
    expect(heading).to_have_text("No answer")
    daemon.start("--http", daemon.url)
    expect(heading).to_have_text("Idle")
