"""docker-compose.yml, as far as it can be tried without building an image."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

import warptune
from tests.processes import ROOT, cli, wait_for

pytestmark = pytest.mark.slow

FILE = ROOT / "docker-compose.yml"


def compose():
    if (
        shutil.which("docker")
        and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    ):
        return ["docker", "compose"]
    return [shutil.which("docker-compose") or pytest.skip("needs Docker Compose, which .ci/run installs")]


def test_compose_accepts_the_file_but_only_with_a_password(tmp_path):
    shutil.copy(FILE, tmp_path)
    command = [*compose(), "--profile", "gpu", "config"]

    def config(password):
        settings = os.environ | {"POSTGRES_PASSWORD": password}
        return subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)

    refused, accepted = config(""), config("p@ss/word")
    assert (refused.returncode != 0, "set POSTGRES_PASSWORD" in refused.stderr) == (True, True)
    assert accepted.returncode == 0, accepted.stderr
    services = yaml.safe_load(accepted.stdout)["services"]
    assert {name for name in services if "healthcheck" in services[name]} == {
        "postgres",
        "api",
        "cpu-worker",
        "gpu-worker",
    }
    assert services["gpu-worker"]["environment"]["PGPASSWORD"] == "p@ss/word"


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_its_commands_and_health_checks_work_as_plain_processes(team):
    services, port = yaml.safe_load(FILE.read_text())["services"], team.url.rpartition(":")[2]

    def here(words):
        return [word.replace("0.0.0.0", "127.0.0.1").replace("8000", port) for word in words]

    def healthy(name):
        _, program, *words = here(services[name]["healthcheck"]["test"])
        run = (
            cli(*words)
            if program == "warptune"
            else subprocess.run([sys.executable, *words], capture_output=True)
        )
        return run.returncode == 0

    token = cli("token", "create", "admin", "--scope", "write").stdout.strip()
    assert not healthy("cpu-worker")
    for name in ("api", "cpu-worker"):
        team.start(*here(services[name]["command"]), stdout=subprocess.DEVNULL)
    wait_for(lambda: healthy("api"), team.log.read_text)
    team.client = warptune.Client(team.url, token)
    wait_for(team.client.workers, team.log.read_text)
    assert healthy("cpu-worker")
    job = team.until(team.client.submit("reduce", {"shape": 4096}, trials=1), lambda job: job.finished_at)
    assert (job.state, job.submitted_by) == ("done", "admin"), job.reason
    assert team.client.best("reduce", {"shape": 4096}, device="cpu").match == "exact"
    assert token not in team.log.read_text()


def test_it_runs_the_postgres_that_the_manual_calls_tested():
    version = yaml.safe_load(FILE.read_text())["services"]["postgres"]["image"].removeprefix("postgres:")
    assert f"(tested on {version})" in (ROOT / "docs/team.md").read_text()
