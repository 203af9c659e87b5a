import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import httpx
import pytest
from playwright.sync_api import expect

from tests.processes import ROOT, wait_for
from tests.service import histories
from tests.service.dashboard import browsing, world
from tests.service.dashboard.world import HOSTILE
from tests.service.jobs.test_jobs import hire
from tests.service.seeding import H100
from tests.service.team import GATED
from warptune.service.dashboard import landscape
from warptune.service.exchange import uploads
from warptune.service.exchange.importing import Choice, import_file
from warptune.service.forms import KernelForm, UploadForm
from warptune.service.jobs import leases
from warptune.service.lookup.catalog import Catalog
from warptune.service.store import tokens

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(browsing.CHROMIUM is None, reason="needs chromium, which .ci/run installs"),
]
expect.set_options(timeout=60_000)
SEARCH = "search?kernel=scan&problem=shape%3D4000x1000"
# The share of a chart's pixels that are painted.
INKED = """box => {
  const canvas = box.querySelector("canvas"), {width, height} = canvas;
  const pixels = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  return pixels.filter((value, at) => at % 4 === 3 && value).length / width / height;
}"""


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. Whatever it then logs as an error, or asks of another origin, fails the test."""
    faults = []

    def start(url, **options):
        page, own = browsing.watched(stack.enter_context(browser.new_context(**options)), url)
        faults.append(own)
        page.set_default_timeout(60_000)
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield start
    assert not any(faults), faults


def drawn(page):
    page.locator("[data-chart]:not([data-drawn])").first.wait_for(state="detached")
    return page.locator("[data-chart]").all()


def upload(store, kernel, knobs, timings):
    """A kernel of one variant, `v`. `timings` are pairs of a config and its time."""
    catalog = Catalog(store, [], serving=True)
    uploads.register(
        catalog, KernelForm(name=kernel, fields=[], variants=[{"name": "v", "knobs": knobs}]), ""
    )
    results = [{"problem": {}, "variant": "v", "config": config, "time_us": us} for config, us in timings]
    uploads.take_timings(catalog, UploadForm(kernel=kernel, device={"name": "Card"}, results=results), "")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_page_draws_fits_and_is_labelled(furnished, url, visit, width, scheme):
    page, charts = visit(url, viewport={"width": width, "height": 800}, color_scheme=scheme), 0
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(background[4:].partition(",")[0]) < 128) == (scheme == "dark")
    route = [
        *("main a:text-is('foreign')", "#winners a", "nav :text('Kernel')", "nav :text('Search')"),
        *("#searches a:has-text('4000x1000')", "nav :text('History')", "#cases a", "#points a"),
        *(":text('the run before')", ":text('Choose others')", "nav :text('Jobs')", "#job-table a", ".brand"),
    ]
    for link in route:
        with page.expect_navigation():
            page.locator(link).first.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        clipped = "boxes => boxes.filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.id)"
        assert page.locator(".scroll:not(details *)").evaluate_all(clipped) == [], page.url
        unnamed = "fields => fields.filter(x => !x.labels.length && !x.ariaLabel).map(x => x.name)"
        assert page.locator("select, textarea, input:not([type=hidden])").evaluate_all(unnamed) == []
        for chart in drawn(page):
            assert chart.evaluate(INKED) > 0.005, page.url
            charts += 1
    assert charts == 10


def test_the_list_of_runs_fits_a_phone_with_its_longest_outcome(store, url, visit):
    (run,) = histories.Branch(store).passes(100, verdict="inconclusive")
    table = visit(f"{url}/runs", viewport={"width": 360, "height": 800}).locator("#runs")
    assert table.evaluate("box => box.scrollWidth <= box.clientWidth + 1")
    assert f"{run.started_at:%Y-%m-%d}" in table.inner_text()


def test_users_text_stays_text_in_tooltips_and_legends(furnished, url, visit):
    page = visit(f"{url}/kernel?kernel=foreign")
    for link in ("#winners a", "nav :text('History')", "#cases a", None):
        for chart in drawn(page):
            chart.scroll_into_view_if_needed()
            tips = chart.evaluate("""box => {
              const chart = echarts.getInstanceByDom(box), tips = [];
              const {series, tooltip: [{formatter}]} = chart.getOption();
              series.forEach(({type, data}, seriesIndex) => data.forEach((item, dataIndex) => {
                // ECharts cannot aim at a line of parallel coordinates.
                if (type === "parallel") return tips.push(formatter({data: item}).textContent);
                chart.dispatchAction({type: "showTip", seriesIndex, dataIndex});
                tips.push(box.querySelector(".tip")?.textContent);
              }));
              return tips.join();
            }""")
            assert HOSTILE[:28] in tips, chart.get_attribute("id")
        expect(page.locator("main img")).to_have_count(0)
        if link:
            with page.expect_navigation():
                page.locator(link).first.click()


def test_a_point_of_a_thinned_search_tells_its_config(store, url, visit, monkeypatch):
    monkeypatch.setattr(landscape, "POINTS", 60)
    timings = [({"n": n}, 20 + n if n else 1) for n in range(120)]
    upload(store, "long", {"n": list(range(120))}, timings)
    page = visit(f"{url}/search?kernel=long")
    chart = drawn(page)[0]
    x, y = chart.evaluate("""box => {
      const chart = echarts.getInstanceByDom(box), [{data}] = chart.getOption().series;
      return chart.convertToPixel("grid", data.find(({value}) => value[1] === 1).value);
    }""")
    chart.hover(position={"x": x, "y": y})
    expect(chart.locator(".tip > div").first).to_have_text("v n=0")


@pytest.mark.parametrize("width", [1280, 360])
def test_parallel_coordinates_name_each_knob_in_full(store, url, visit, width):
    names = [f"{name}_size_{axis}" for name in ("block", "tile", "halo", "grid") for axis in "xy"]
    upload(store, "wide", dict.fromkeys(names, (1, 2)), [(dict.fromkeys(names, n), n) for n in (1, 2)])
    page = visit(f"{url}/search?kernel=wide", viewport={"width": width, "height": 800})
    painted = (
        "box => echarts.getInstanceByDom(box).getZr().storage.getDisplayList(true).map(x => x.style.text)"
    )
    assert {*names, "Time (µs)"} <= set(drawn(page)[-1].evaluate(painted))


def test_filters_work_by_keyboard_and_live_in_the_url(store, url, visit):
    world.search(store)
    page = visit(f"{url}/{SEARCH}")
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()

    page.locator("#heat-summary").press("Enter")
    page.locator("#variant").press("ArrowDown")
    expect(page.get_by_role("heading", name="Knobs of lookback")).to_be_visible()
    expect(page.locator("#variant")).to_be_focused()
    assert page.locator("#variant").evaluate("x => getComputedStyle(x).outlineStyle") == "solid"
    expect(page.locator("#heat-table")).to_be_visible()
    assert len(drawn(page)) == 4
    page.reload()
    expect(page.locator("#variant")).to_have_value("lookback")
    page.go_back()
    expect(page.get_by_role("heading", name="Knobs of serial")).to_be_visible()

    light = drawn(page)[0].screenshot()
    for _ in ("light", "dark"):
        page.locator("#theme").press("Enter")
    assert page.locator("#progress").screenshot() != light
    page.reload()
    expect(page.locator("#theme")).to_have_text("Theme: dark")


def test_back_and_paging_keep_a_readers_place(url, visit):
    page = visit(f"{url}/kernel?kernel=scan")
    page.locator("#page-on").press("Enter")
    expect(page.locator("#page-pager")).to_be_focused()

    page.goto(f"{url}/jobs")
    page.locator("#submit").get_by_label("Kernel").select_option("stencil")
    expect(page.get_by_label("footprint")).to_be_visible()
    page.get_by_role("textbox", name="shape").fill("8x8")
    with page.expect_navigation():
        page.locator(".brand").click()
    page.go_back()
    expect(page.get_by_label("footprint")).to_be_visible()
    expect(page.get_by_role("textbox", name="shape")).to_have_value("8x8")


def test_a_refused_form_has_the_focus_and_back_returns_to_it(url, browser):
    """Not through `visit`, since Chromium logs the refusal's status as an error."""
    with browser.new_page() as page:
        page.goto(f"{url}/jobs")
        page.locator("#submit").get_by_label("Device").select_option("h100-80gb-hbm3")
        for shape in ("wide", "64"):
            page.get_by_role("textbox", name="shape").fill(shape)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            if shape == "wide":
                expect(page.locator("#submit [role=alert]")).to_be_focused()
        expect(page.locator("#state")).to_have_text("waiting")
        assert page.go_back().request.method == "GET"
        expect(page.locator("#job-table")).to_contain_text("shape=64")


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


def test_real_jobs_are_submitted_watched_and_cancelled(team, store, visit):
    team.gate.touch()
    team.start("worker", "--device", "cpu", f"--module={GATED}")
    team.serve("--no-worker")
    wait_for(lambda: leases.listed(store.database), team.log.read_text)
    page = visit(team.url)

    def submit():
        page.goto(f"{team.url}/jobs")
        page.locator("#submit").get_by_label("Kernel").select_option("gated")
        page.get_by_label("n", exact=True).fill("64")
        page.get_by_role("button", name="Submit").click()
        page.locator("#cancel").focus()

    submit()
    expect(page.locator("#tasks")).to_contain_text("3 of 8")
    expect(page.locator("#cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("cancelled")

    page.get_by_role("button", name="Submit again").click()
    page.locator("#cancel").focus()
    team.gate.unlink()
    expect(page.get_by_role("status")).to_have_text("The job is done")
    expect(page.locator("#live")).to_be_focused()
    page.locator("#tasks a").click()
    expect(page.locator("#comparison")).to_contain_text("Both times are from the final race")
    assert page.locator("#passed tbody tr").count() == 8


def test_a_sweep_outlasts_a_server_that_is_killed_and_started_at_once(team, browser):
    """Not through `visit`, since Chromium logs each request that finds no server."""
    team.gate.touch()
    team.serve(f"--module={GATED}")
    wait_for(team.client.workers, team.log.read_text)
    with browser.new_page() as page:
        page.goto(f"{team.url}/jobs?new.kernel=gated")
        page.get_by_label("Sweep").fill("n=64 128")
        page.get_by_label("Trials").fill("4")
        page.get_by_role("button", name="Submit").click()
        expect(page.locator("#tasks")).to_contain_text("3 of 4")
        old = team.server
        old.terminate()
        expect(page.locator("#offline")).to_be_visible()
        team.serve(f"--module={GATED}")
        wait_for(lambda: "waits for the one before it" in team.log.read_text(), team.log.read_text)
        team.gate.unlink()
        expect(page.locator("#state")).to_have_text("done", timeout=120_000)
        expect(page.locator("#offline")).to_be_hidden()
        assert old.wait(60) is not None


@pytest.fixture
def recorded(catalog, url):
    """The page of a search on a real H100."""
    import_file(catalog, ROOT / "tests/data/spaces/scan-rows_h100.json.gz", Choice())
    return f"{url}/search?kernel=scan&problem=shape%3D2048x8192"


@pytest.mark.parametrize("width", [1280, 360])
def test_a_focused_control_of_a_scrolled_page_stays_where_it_is(recorded, url, visit, width):
    page, kernel = visit(url, viewport={"width": width, "height": 500}), f"{url}/kernel?kernel=scan"
    for address, name, key in [
        (kernel, "look-up", "Enter"),
        (kernel, "variant", "ArrowDown"),
        (recorded, "x", "ArrowDown"),
        (recorded, "page-on", "Enter"),
    ]:
        page.goto(address)
        drawn(page)
        control = page.locator(f"#{name}")
        control.focus()
        control.evaluate("x => scrollBy(0, x.getBoundingClientRect().top - 150)")
        before = control.bounding_box()["y"]
        assert page.evaluate("scrollY") > 0
        page.locator("main").evaluate("x => x.dataset.old = ''")
        page.keyboard.press(key)
        expect(page.locator("main[data-old]")).to_have_count(0)
        drawn(page)
        page.wait_for_timeout(200)
        expect(control).to_be_focused()
        assert control.bounding_box()["y"] == pytest.approx(before, abs=2), name


def test_a_finger_scrolls_past_every_chart(recorded, visit):
    page = visit(recorded, viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True)
    screen = page.context.new_cdp_session(page)
    for chart in drawn(page):
        chart.evaluate("x => x.scrollIntoView({block: 'center'})")
        before = page.evaluate("scrollY")
        for kind, y in [
            ("touchStart", 400),
            *(("touchMove", y) for y in range(390, 280, -10)),
            ("touchEnd", 0),
        ]:
            screen.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}] * (y > 0)}
            )
        page.wait_for_timeout(300)
        assert page.evaluate("scrollY") > before + 50, chart.get_attribute("id")


def test_the_names_of_change_points_never_overprint(store, url, visit):
    histories.Branch(store).check(*[100] * 25, 150, 150, 104, 104, 80, 80)
    page = visit(f"{url}/history", viewport={"width": 360, "height": 700})
    page.locator("#cases a").click()
    page.wait_for_url("**/case?*")
    spans = drawn(page)[0].evaluate("""box => echarts.getInstanceByDom(box)
      .getZr().storage.getDisplayList(true).filter(item => item.style.text?.endsWith("%"))
      .map(item => [item.transform[4], item.getBoundingRect().width])""")
    assert len(spans) >= 1
    assert all(b - a >= (wide + wider) / 2 for (a, wide), (b, wider) in pairwise(sorted(spans)))
    assert page.locator("#events tbody tr").count() == 3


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
