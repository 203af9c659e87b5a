import signal

import pytest
from playwright.sync_api import expect

from tests.processes import wait_for
from tests.service.team import GATED, descendants, signal_all
from warptune.service.jobs import leases

pytestmark = pytest.mark.slow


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
        wait_for(lambda: "worker draining" in team.log.read_text(), team.log.read_text)
        # Or, on a slow machine, its held config times out and it is gone before the new worker starts.
        signal_all(draining := descendants(old.pid), signal.SIGSTOP)
        team.serve(f"--module={GATED}")
        wait_for(lambda: "waits for the one before it" in team.log.read_text(), team.log.read_text)
        team.gate.unlink()
        signal_all(draining, signal.SIGCONT)
        expect(page.locator("#state")).to_have_text("done", timeout=120_000)
        expect(page.locator("#offline")).to_be_hidden()
        assert old.wait(60) is not None


def test_a_problem_that_is_asked_for_is_tuned_by_its_button(team, store, visit):
    team.serve(f"--module={GATED}")
    (worker,) = wait_for(lambda: list(team.client.workers()), team.log.read_text)
    assert team.client.best("gated", {"n": 64}, device=worker.device).match == "heuristic"
    page = visit(f"{team.url}/jobs")
    page.get_by_role("link", name="Untuned problems").click()
    page.get_by_role("button", name="Tune gated n=64").click()
    expect(page.locator("#state")).to_have_text("done", timeout=120_000)
    page.goto(f"{team.url}/untuned")
    expect(page.locator("main")).to_contain_text("has not been asked")
