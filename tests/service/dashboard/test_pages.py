from collections import Counter

from tests.conftest import both_databases
from tests.service.dashboard.reading import Page
from tests.service.dashboard.world import HOSTILE
from warptune.service.shipped import shipments
from warptune.service.store.database import StoreError
from warptune.service.store.results import Store

PAGES = {
    "/",
    "/kernel",
    "/searches",
    "/search",
    "/history",
    "/case",
    "/runs",
    "/run",
    "/compare",
    "/jobs",
    "/untuned",
    "/job",
}


@both_databases
def test_every_link_leads_to_a_page_on_which_users_text_is_text(furnished, site):
    waiting, seen, visits, texts = [site.base_url.join("/")], set(), Counter(), ""
    while waiting:
        address = waiting.pop()
        kind = (address.path, address.params.get("kernel"))
        if address in seen or visits[kind] > (3 if kind[1] else 20) or address.path == "/docs":
            continue
        seen.add(address)
        visits[kind] += 1
        reply = site.get(address)
        page = Page(reply)
        assert "script-src 'self';" in reply.headers["content-security-policy"]
        assert not page.soup.select("main img, [onerror], [style], script:not([src])"), address
        ids = [element["id"] for element in page.soup.select("[id]")]
        assert len(ids) == len(set(ids)), address
        texts += address.path * (HOSTILE in page.text()) + " "
        waiting += page.links()
    assert {path for path, _ in visits} == PAGES
    assert set(texts.split()) >= PAGES - {"/jobs", "/job", "/untuned"}


def test_a_fresh_install_shows_the_shipped_winners_and_how_to_fill_the_rest(url, site):
    best = max(
        w.share_of_roof for w in shipments()[0].winners if (w.kernel, w.winner) == ("stencil", "overall")
    )
    (row,) = [row for row in Page(site.get("/")).rows("kernels") if row.startswith("stencilany")]
    assert f"{best:.0%}" in row
    kernel = Page(site.get("/kernel?kernel=window_sum"))
    assert kernel.chart("roof")["x"]["name"] == "Bytes moved"
    one_shape = Page(site.get("/kernel", params={"kernel": "window_sum", "where": "shape=8192x16384"}))
    assert one_shape.chart("roof")["x"]["name"] == "radius (count)"
    assert all("shipped" in row for row in kernel.rows("winners"))
    filtered = Page(site.get("/kernel", params={"kernel": "window_sum", "where": "radius=1000"}))
    search = Page(site.get(filtered.link("radius=1000")))
    assert search.text("#command").startswith(
        f"WARPTUNE_URL='{url}' warptune tune window_sum shape=8192x16384 dtype=float32 radius=1000"
    )
    for path, command in [
        ("/searches", "tune"),
        ("/history", "check"),
        ("/runs", "check"),
        ("/jobs", "worker"),
    ]:
        assert f"warptune {command}" in Page(site.get(path)).text()
    assert (site.head("/").status_code, site.head("/").content) == (200, b"")
    assert not PAGES & site.get("/openapi.json").json()["paths"].keys()


@both_databases
def test_errors_are_pages_that_name_the_cause(site, monkeypatch):
    for path, status, cause in [
        ("/no/such/page", 404, "There is no page '/no/such/page'."),
        ("/sign-out", 405, "takes no GET"),
        ("/kernel?kernel=scam", 404, "the kernels are"),
        ("/kernel?page=0", 422, "no page number"),
        ("/kernel?sort=up", 422, "size, share"),
        ("/kernel?device=%00", 422, "printable"),
        ("/search?kernel=scan&problem=shape%3D'", 422, "quotation"),
        ("/search?kernel=scan", 422, "needs the parameter shape"),
        ("/history?state=shut", 422, "open, acknowledged"),
        ("/jobs?cursor=x", 422, "cursor"),
        *[(f"/{page}?id=x", 404, "There is no") for page in ("job", "run", "case")],
    ]:
        page = Page(site.get(path), status)
        assert cause in page.text("[role=alert]"), path
        assert site.get(page.url.join(page.soup.find(rel="stylesheet")["href"])).status_code == 200
    assert site.get("/api/v1/nothing").json() == {"detail": "Not Found"}

    def down(_):
        raise StoreError("postgresql://secret-host is away")

    monkeypatch.setattr(Store, "revision", down)
    assert "secret-host" not in Page(site.get("/"), 503).text()
