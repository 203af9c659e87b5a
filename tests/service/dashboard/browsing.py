"""A real Chromium, in which any console error, policy violation or request to another origin is a fault."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# A name for loopback that a browser does not count as secure, as it does localhost.
PLAIN_HOST = "warptune.test"
_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
  console.error(`${event.violatedDirective} refused ${event.blockedURI}`))"""


@contextmanager
def chromium():
    names = f"MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server", f"--host-resolver-rules={names}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser
        browser.close()


def watched(context, url):
    """A page, and the list that its faults go to."""
    page, faults, origin = context.new_page(), [], urlsplit(url)[:2]
    page.add_init_script(_REPORT_VIOLATIONS)
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda request: urlsplit(request.url)[:2] != origin and faults.append(request.url))
    return page, faults


def drawn(page):
    page.locator("[data-chart]:not([data-drawn])").first.wait_for(state="detached")
    return page.locator("[data-chart]").all()
