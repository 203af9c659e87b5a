import pytest
from playwright.sync_api import expect

from tests.service.dashboard import world
from tests.service.dashboard.browsing import drawn

pytestmark = pytest.mark.slow
SEARCH = "search?kernel=scan&problem=shape%3D4000x1000"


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
    _, _, size, _, total = page.locator("#page-pager .muted").inner_text().split()
    page.goto(f"{url}/kernel?kernel=scan&page={(int(total) - 1) // int(size)}")  # the last but one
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
