import httpx
import pytest
from structlog.testing import capture_logs

from tests.processes import wait_for
from tests.service.dashboard.reading import Page
from warptune.service.history import regressions
from warptune.service.http.browsers import COOKIE
from warptune.service.jobs import submissions
from warptune.service.store import tokens

JOB = {"new.kernel": "scan", "new.problem": "shape=64", "new.device": "H100"}


@pytest.fixture
def writes(furnished, store):
    """Each form that writes: its page, which is also where it is sent, and what it sends."""
    (job,), (slow,) = submissions.listed(store, {}, limit=9), regressions.listed(store).items
    return [
        ("/jobs", JOB),
        (f"/job?id={job.id}", {}),
        (f"/case?id={slow.series}", {"regression": slow.id, "note": "yes"}),
    ]


def untouched(store):
    states = [job.state for job in submissions.listed(store, {}, limit=9)]
    return (states, regressions.listed(store).items[0].state) == (["waiting"], "open")


def test_signing_in_returns_to_the_page_and_lasts_until_sign_out_or_revocation(store, site):
    secret = tokens.create(store, "ann", "read")
    form = wait_for(lambda: (page := Page(site.get("/kernel?kernel=dot"))).url.path == "/sign-in" and page)
    sent = {"token": secret, "next": form.value("next")}
    assert "unknown" in Page(site.post("/sign-in", data=sent | {"token": "wt_guess"}), 403).text(
        "[role=alert]"
    )
    with capture_logs() as logs:
        reply = site.post("/sign-in", data=sent)
    assert (Page(reply).text("h1"), Page(reply).text(".who")) == ("dot", "ann (read)")
    assert secret not in f"{logs}{reply.url}{reply.text}"
    cookie = reply.history[0].headers["set-cookie"]
    assert ["HttpOnly" in cookie, "SameSite=lax" in cookie, "Secure" in cookie] == [True, True, False]
    assert site.get("/api/v1/kernels").status_code == 401

    assert site.post("/sign-out").url.path == "/sign-in"
    site.post("/sign-in", data=sent)
    tokens.revoke(store, "ann")
    wait_for(lambda: "revoked" in Page(site.get("/")).text("[role=alert]"))
    assert COOKIE not in site.cookies
    assert site.get("/activity", headers={"HX-Request": "true"}).headers["hx-refresh"] == "true"


def test_the_cookie_is_secure_behind_a_tls_proxy(store, serve):
    form = {"token": tokens.create(store, "ann", "read")}
    proxied = {"Origin": "https://tune.example", "X-Forwarded-Host": "tune.example"}
    assert "Secure" in httpx.post(f"{serve()}/sign-in", data=form, headers=proxied).headers["set-cookie"]


def test_the_return_address_stays_on_this_site(store, site):
    secret = tokens.create(store, "ann", "read")
    for address in (
        "//site.example",
        "https://site.example",
        ".//site.example",
        "./\\x",
        "../x",
        "./jobs\n",
        "./sign-out",
    ):
        reply = site.post("/sign-in", data={"token": secret, "next": address}, follow_redirects=False)
        assert reply.headers["location"] == "./", address


def test_only_a_write_token_is_offered_or_allowed_the_forms(writes, store, site):
    for scope in ("read", "ci"):
        site.post("/sign-in", data={"token": tokens.create(store, scope, scope)})
        for address, form in writes:
            assert not Page(site.get(address)).soup.select("main form[method=post]")
            assert "this needs write" in Page(site.post(address, data=form), 403).text()
    assert untouched(store)
    site.post("/sign-in", data={"token": tokens.create(store, "bo", "write")})
    for address, form in writes:
        assert Page(site.get(address)).soup.select("main form[method=post]")
        assert " by bo " in Page(site.post(address, data=form)).text()


def test_with_public_reading_only_the_forms_need_a_sign_in(writes, store, serve):
    tokens.create(store, "admin", "write")
    url = serve(public_read=True, loopback=False)
    for address, form in writes:
        assert "needs a token" in Page(httpx.get(url + address)).text()
        assert "sign-in" in httpx.post(url + address, data=form, headers={"Origin": url}).headers["location"]
    assert untouched(store)


@pytest.mark.parametrize("with_tokens", [False, True])
def test_no_form_is_taken_from_another_site(writes, store, serve, with_tokens):
    secret = tokens.create(store, "bo", "write") if with_tokens else "none"
    url = serve()
    with httpx.Client(base_url=url, cookies={COOKIE: secret}) as session:
        for headers in [
            {},
            {"Origin": "null"},
            {"Origin": "https://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": url, "Sec-Fetch-Site": "same-site"},
        ]:
            for address, form in [*writes, ("/sign-in", {"token": secret}), ("/sign-out", {})]:
                assert "own pages" in Page(session.post(address, data=form, headers=headers), 403).text()
        rebound = session.get("/", headers={"Host": "rebound.example"})
        assert rebound.status_code == (200 if with_tokens else 403)
    assert untouched(store)
