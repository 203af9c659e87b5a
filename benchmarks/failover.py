"""Times the mishaps of tests/service/team.py with the default lease: real processes, on a real Postgres.

python -m benchmarks.failover

Each figure is the seconds until the job's next trial is stored. Each drill also checks that no trial is lost
or doubled, and that no process is left behind.
"""

import json
import os
import tempfile
from contextlib import closing
from pathlib import Path

from tests import postgres
from tests.service import team as drills
from warptune.tuner.backends import devices

OUTAGE_S = 30
RESULTS = Path(__file__).with_name("results") / "failover.json"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, postgres.running() as cluster:
        os.environ.update(WARPTUNE_DB=cluster.new_database(), WARPTUNE_LOCKS=folder, GATE=f"{folder}/gate")
        os.environ.pop("WARPTUNE_LEASE", None)
        with closing(drills.Team(folder)) as team:
            team.serve("--no-worker")
            team.hire("fake-a", "fake-b")
            seconds = {
                "worker frozen": drills.frozen_worker(team, 1),
                "server killed and started again": drills.restarted_server(team, 2),
                f"Postgres back after {OUTAGE_S} s": drills.database_outage(team, 3, cluster, OUTAGE_S),
                "worker killed": drills.killed_worker(team, 4),
            }
    figures = {"machine": devices.cpu().device.name, "seconds": {k: round(s, 1) for k, s in seconds.items()}}
    RESULTS.write_text(json.dumps(figures, indent=1) + "\n")
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
