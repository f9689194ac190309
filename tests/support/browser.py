"""A real Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, expect, sync_playwright

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error:
            if shutil.which("chromium"):
                raise
            pytest.skip("Chromium is missing: put it on PATH, or run `playwright install chromium`")
        yield browser
        browser.close()
