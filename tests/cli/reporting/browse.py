"""Prints each error, request and overflow of a page in headless Chromium."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

OVERFLOWS = """() => {
  const outside = (text) => {
    const [own, all] = [text, text.closest("svg")].map((part) => part.getBoundingClientRect());
    return own.left < all.left - 1 || own.right > all.right + 1 || own.bottom > all.bottom + 1;
  };
  const cut = [...document.querySelectorAll("figure text")].filter((t) => t.textContent.trim() && outside(t));
  const isWide = document.documentElement.scrollWidth > innerWidth;
  return cut.map((text) => text.textContent.trim()).concat(isWide ? ["the page"] : []);
}"""

address = Path(sys.argv[1]).as_uri()
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for width in [1280, 375]:
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("console", lambda message: print("console:", message.text))
        page.on("pageerror", lambda error: print("error:", error))
        page.on("request", lambda request: request.url == address or print("request:", request.url))
        page.goto(address)
        for text in page.evaluate(OVERFLOWS):
            print(f"cut off at {width}:", text)
