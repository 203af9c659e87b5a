"""Two workers of one model on Postgres, and everything that can happen to them in mid-job."""

import pytest

from tests.service import team as drills


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_job_survives_a_frozen_worker_a_server_restart_an_outage_and_a_kill(team, postgres):
    team.serve("--no-worker")
    team.hire("fake-a", "fake-b")
    drills.frozen_worker(team, 101)
    drills.restarted_server(team, 102)
    drills.database_outage(team, 103, postgres, down_s=6)
    drills.killed_worker(team, 104)
