import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.service.dashboard import browsing
from tests.service.dashboard.world import HOSTILE
from tests.service.jobs.test_jobs import hire
from tests.service.seeding import H100
from warptune.service.store import tokens

pytestmark = pytest.mark.slow


def test_the_sign_in_form_keeps_its_notice_clear_of_the_heading(store, serve, visit):
    tokens.create(store, "ann", "read")
    page = visit(f"{serve(loopback=False)}/sign-in?ended=1")
    heading, notice = (page.locator(part).bounding_box() for part in ("h1", "main .notice"))
    assert notice["y"] - heading["y"] - heading["height"] >= 8


@contextmanager
def proxy(url, prefix):
    """Serves `url` under a prefix, and nothing outside it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = httpx.Headers(self.headers.items())
            headers["accept-encoding"] = "identity"
            reply = httpx.request(
                self.command, url + self.path.removeprefix(prefix), content=body, headers=headers
            )
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.multi_items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def test_sign_in_look_up_copy_and_acknowledge_on_plain_http_under_a_prefix(furnished, store, serve, visit):
    secret = tokens.create(store, "ann", "write")
    with proxy(serve(loopback=False), "/tools/tune") as port:
        base = f"http://{browsing.PLAIN_HOST}:{port}/tools/tune"
        page = visit(f"{base}/kernel?kernel=scan")
        page.get_by_label("Token").fill(secret)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{base}/kernel?kernel=scan")
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/tools/tune"]
        assert page.evaluate("[document.cookie, isSecureContext]") == ["", False]

        page.goto(f"{base}/kernel?kernel=scan&for.shape=8&for.device=h100-80gb-hbm3")
        page.get_by_role("textbox", name="shape").fill("4000x1000")
        page.keyboard.press("Enter")
        expect(page.locator("#answer")).to_contain_text("12.00")
        page.get_by_role("button", name="Copy the curl snippet").click()
        page.get_by_label("Only problems with").press("ControlOrMeta+v")
        pasted = page.get_by_label("Only problems with").input_value()
        assert f"'{base}/api/v1/best?kernel=scan&shape=4000x1000&" in pasted

        page.goto(f"{base}/")
        page.locator("#regressions a").click()
        page.get_by_label("is accepted").fill(HOSTILE)
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".episode")).to_contain_text(HOSTILE)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_the_api_reference_can_be_tried_out_under_a_prefix(store, serve, visit):
    hire(store, H100, ["scan"])
    secret = tokens.create(store, "ann", "write")
    with proxy(serve(loopback=False), "/tools/tune") as port:
        page = visit(
            f"http://127.0.0.1:{port}/tools/tune/docs",
            extra_http_headers={"Authorization": f"Bearer {secret}"},
        )
        for operation, status in (("get_best_api_v1_best_get", 200), ("submit_job_api_v1_jobs_post", 202)):
            block = page.locator(f"#operations-default-{operation}")
            block.locator(".opblock-summary-control").click()
            block.get_by_role("button", name="Try it out").click()
            with page.expect_response("**/tools/tune/api/v1/**") as reply:
                block.get_by_role("button", name="Execute").click()
            assert (reply.value.status, reply.value.json()["kernel"]) == (status, "scan")
