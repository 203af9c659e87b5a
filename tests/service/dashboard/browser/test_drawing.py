from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.service import histories
from tests.service.dashboard.browsing import drawn
from tests.service.dashboard.world import HOSTILE
from warptune.service import limits
from warptune.service.dashboard import landscape
from warptune.service.exchange import uploads
from warptune.service.forms import KernelForm, UploadForm
from warptune.service.lookup.catalog import Catalog
from warptune.service.shipped import shipments

pytestmark = pytest.mark.slow
# The share of a chart's pixels that are painted.
INKED = """box => {
  const canvas = box.querySelector("canvas"), {width, height} = canvas;
  const pixels = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  return pixels.filter((value, at) => at % 4 === 3 && value).length / width / height;
}"""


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
    assert charts == 12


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


def alike(page):
    """The keys that stand for more than one entry of a legend."""
    drawn(page)
    return page.locator(".legend").evaluate_all("""legends => legends.flatMap(legend =>
      [...legend.querySelectorAll("b")].map(key => key.textContent + key.style.color)
        .filter((key, at, keys) => keys.indexOf(key) < at))""")


def test_no_two_entries_of_a_built_in_kernels_legends_look_alike(url, visit):
    page = visit(url)
    for kernel in sorted({winner.kernel for winner in shipments()[0].winners}):
        page.goto(f"{url}/kernel?kernel={kernel}")
        assert (page.locator("#wins").count(), alike(page)) == (1, []), kernel


def test_as_many_variants_as_a_kernel_may_have_look_different(store, url, visit):
    catalog, names = Catalog(store, [], serving=True), [f"v{n}" for n in range(limits.VARIANTS)]
    form = KernelForm(
        name="many", fields=[{"name": "n", "type": "int"}], variants=[{"name": x} for x in names]
    )
    uploads.register(catalog, form, "")
    results = [
        {"problem": {"n": n}, "variant": name, "config": {}, "time_us": 10 + at}
        for at, name in enumerate(names)
        for n in (1, at + 2)
    ]
    uploads.take_timings(catalog, UploadForm(kernel="many", device={"name": "Card"}, results=results), "")
    page = visit(url)
    for address in ("kernel?kernel=many", "search?kernel=many&problem=n%3D1"):
        page.goto(f"{url}/{address}")
        assert alike(page) == [], address
        assert page.locator(".legend li").count() >= len(names)


@pytest.mark.parametrize("width", [1200, 800, 360])
def test_why_a_problem_cannot_be_tuned_is_not_cut_off(client, url, visit, width):
    for device in ("A100", "H100"):
        client.best("linear_recurrence_backward", {"shape": "333x777"}, device=device)
    table = visit(f"{url}/untuned", viewport={"width": width, "height": 800}).locator("#untuned")
    expect(table).to_contain_text("No worker has run on")
    assert table.evaluate("box => box.scrollWidth <= box.clientWidth + 1")
