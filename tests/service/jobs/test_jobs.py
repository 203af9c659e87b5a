"""The queue, with this process playing the workers."""

from types import SimpleNamespace

import pytest
import torch

import warptune
from tests import planted
from tests.conftest import both_databases
from tests.postgres import free_port
from tests.service.seeding import H100, H200, SAXPY, result, serial, store_winner
from warptune import source
from warptune.kernels.core.fields import format_values
from warptune.service import limits
from warptune.service.jobs import attempt, leases, submissions, tasks
from warptune.service.jobs.worker import QueueWorker
from warptune.tuner.backends import devices

SWEEP = {"shape": ["2^10", 1024, "2^11"], "dtype": ["fp32", "float16"]}


def submit(client, shape=64, **options):
    return client.submit("scan", {"shape": shape}, device="H100", **options)


def take(store, worker="w"):
    return tasks.claim(
        store.database, next(iter(tasks.unfinished(store.database, H100.id))), worker, ["scan"]
    )


@both_databases
def test_identical_waiting_jobs_merge_and_a_started_one_does_not(client, store):
    job = client.submit("scan", sweep=SWEEP, device="H100")
    assert [(task.problem["shape"], task.state) for task in job.tasks[::2]] == [
        ((1024,), "waiting"),
        ((2048,), "waiting"),
    ]
    assert (job.submitted_by, job.progress, f"No worker for {H100.id}" in job.reason) == (
        "localhost",
        0,
        True,
    )
    reworded = {"dtype": [torch.float16, "float32"], "shape": range(2048, 0, -1024)}
    assert client.submit("scan", sweep=reworded, device=H100.id) == job
    assert client.submit("scan", sweep=SWEEP, device="H100", trials=5).id != job.id
    take(store)
    assert client.submit("scan", sweep=SWEEP, device="H100").id != job.id
    assert [len(list(client.jobs("scan", state=state))) for state in ("waiting", "running")] == [2, 1]


@both_databases
def test_a_superseded_or_cancelled_attempt_cannot_write(client, store):
    winner, job = store_winner(store, {"shape": 64}, serial(1024)), submit(client)
    first, second = take(store), take(store, "other")
    tasks.finish(store.database, first, winner.id)
    assert (client.job(job.id).state, client.job(job.id).tasks[0].worker) == ("running", "other")
    store.database.before_write = second.check
    store.add(result({"shape": 64}, serial(512)))
    assert client.cancel(job.id).state == client.cancel(job.id).tasks[0].state == "cancelled"
    for late in (first, second):
        store.database.before_write = late.check
        with pytest.raises(tasks.SupersededError):
            store.add(result({"shape": 64}, serial(256)))
    assert len(list(client.results("scan"))) == 2


@both_databases
def test_a_sweep_goes_on_past_a_failure_and_then_names_it(client, store):
    winner = store_winner(store, {"shape": 64}, serial(1024))
    job = client.submit("scan", sweep={"shape": [32, 64]}, device="H100")
    tasks.fail(store.database, take(store), "It broke\0.")
    assert (client.job(job.id).state, client.job(job.id).progress) == ("running", 0.5)
    tasks.finish(store.database, take(store), winner.id)
    job = client.cancel(job.id)
    assert (job.state, job.tasks[1].result.config) == ("failed", serial(1024))
    assert job.reason.startswith("1 of 2 problems failed; shape=32 ")

    job = client.submit("scan", sweep={"shape": [16, 32]}, device="H100")
    for task in job.tasks:
        tasks.fail(store.database, take(store), f"No config of {format_values(task.problem)} passed.")
    assert client.job(job.id).reason.count("shape=16 ") == 1


def test_a_job_past_a_limit_is_refused_at_once(client, http, monkeypatch):
    client.register(SAXPY)
    for options, message in [
        ({"trials": 2001}, "less than or equal to 2000"),
        ({"seconds": 3601}, "less than or equal to 3600"),
        ({"kind": "bench", "trials": 5}, "takes no trials"),
        ({"shape": "2^38"}, "GiB"),
        ({"sweep": {"shape": [8]}}, "in both"),
        ({"sweep": {"offset": range(500), "dim": range(500)}}, "250000 problems; the limit is 100"),
    ]:
        with pytest.raises(ValueError, match=message):
            submit(client, **options)
    for kernel, message in [("saxpy", "without code"), ("double", "no variant for"), ("sacn", "no kernel")]:
        with pytest.raises(warptune.WarptuneError, match=message):
            client.submit(kernel, {"n": 8}, device="H100")
    monkeypatch.setattr(limits, "QUEUE", 2)
    first, _ = submit(client, 1), submit(client, 2)
    full = http.post("jobs", json={"kernel": "scan", "problem": {"shape": 3}, "device": "H100"})
    assert (full.status_code, "takes 2" in full.json()["detail"]) == (429, True)
    assert client.cancel(submit(client, 1).id).id == first.id
    assert submit(client, 3).state == "waiting"
    with pytest.raises(LookupError, match="no job 'nothing'"):
        client.job("nothing")


def test_on_miss_queue_borrows_and_asks_once_for_each_bucket(cold, monkeypatch):
    monkeypatch.setenv("WARPTUNE_ON_MISS", "queue")
    assert [warptune.launch("double", torch.ones(n)).sum() for n in (100, 104, 1000)] == [200, 208, 2000]
    jobs = submissions.listed(source.database().catalog.store, {}, limit=10)
    assert [(job.tasks[0].problem["n"], job.device) for job in jobs] == [
        (n, devices.cpu().device.id) for n in (1000, 100)
    ]
    monkeypatch.setattr(limits, "QUEUE", 2)
    with pytest.warns(RuntimeWarning, match="no room"):
        assert warptune.launch("double", torch.ones(5000)).sum() == 10000


def test_a_worker_notes_another_process_on_its_gpu(client, store, database, monkeypatch):
    """NVML is played by the test."""
    using = []
    monkeypatch.setattr("pynvml.nvmlDeviceGetHandleByUUID", lambda uuid: uuid)
    monkeypatch.setattr("pynvml.nvmlDeviceGetComputeRunningProcesses", lambda card: using)
    worker = QueueWorker(database, devices.Attached(H100, "cuda:0", "GPU-1", "580", "triton"), (), 20)
    job = submit(client)
    worker._attempt, warned = take(store, worker.name), []
    for process in ("ours", "a stranger's"):
        using.append(process)
        worker._beat()
        warned.append((bool(client.workers()[0].warning), bool(client.job(job.id).tasks[0].warning)))
    assert warned == [(False, False), (True, True)]
    assert (leases.listed(store.database)[0].state, client.job(job.id).reason) == ("busy", "")


def test_a_worker_refuses_a_sqlite_that_is_too_old_for_dbos(database, store, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 34, 1))
    with pytest.raises(ValueError, match=r"needs SQLite 3\.35"):
        QueueWorker(database, devices.cpu(), (), 20).run()
    assert leases.listed(store.database) == []


@both_databases
def test_each_model_has_a_queue_of_its_own_and_a_cancelled_job_says_by_whom(client, store, monkeypatch):
    store.save_device(H200, "", "")
    monkeypatch.setattr(limits, "QUEUE", 1)
    jobs = [client.submit("scan", {"shape": 8}, device=name) for name in ("H100", "H200")]
    assert (jobs[0].cancelled_by, client.cancel(jobs[0].id).cancelled_by) == (None, "localhost")


def test_a_clients_error_has_the_status_of_its_reply(client, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE", 0)
    away = warptune.Client(f"http://127.0.0.1:{free_port()}", retries=0)
    for call, status, message in [
        (lambda: client.job("nothing"), 404, "no job"),
        (lambda: submit(client, 0), 422, "shape"),
        (lambda: submit(client), 429, "no room"),
        (lambda: client.job(5), None, "not an id"),
        (lambda: client.job(""), None, "not an id"),
        (away.kernels, None, "failed"),
    ]:
        with pytest.raises(warptune.WarptuneError, match=message) as caught:
            call()
        assert caught.value.status == status


def hire(store, device, kernels, lease_s=60):
    store.save_device(device, "", "")
    about = {"host": "h", "address": "cpu", "device": device.id, "driver": "", "compiler": ""}
    leases.beat(store.database, device.id, about | {"kernels": kernels}, lease_s, draining=False, warning="")


def test_without_a_device_a_job_goes_only_where_a_worker_is(client, store):
    with pytest.raises(
        ValueError, match=r"No worker is running on a cpu or cuda device.* run `warptune worker` on"
    ):
        client.submit("scan", {"shape": 8})
    hire(store, H200, ["scan"])
    with pytest.raises(ValueError, match=f"on a cpu device.* `warptune worker --module {planted.__file__}`"):
        client.submit("double", {"n": 8})
    hire(store, devices.cpu().device, ["reduce", "double"])
    assert client.submit("scan", {"shape": 8}).device == H200.id
    with pytest.raises(ValueError, match="Name a device; those with workers are"):
        client.submit("dot", {"shape": 8})
    with pytest.raises(LookupError, match=r"`warptune worker --module FILE`.* file that registers mine"):
        client.submit("mine", {"n": 8})


@both_databases
def test_a_dead_workers_task_waits_and_a_job_that_never_ran_has_made_no_progress(client, store):
    job = submit(client)
    hire(store, H100, ["scan"])
    held = take(store, H100.id)
    assert client.job(job.id).state == "running"
    hire(store, H100, ["scan"], lease_s=-1)
    (found,) = client.jobs(state="waiting")
    assert (found.tasks[0].state, found.tasks[0].reason) == ("waiting", "Its worker stopped answering.")
    assert list(client.jobs(state="running")) == []
    tasks.fail(store.database, held, "Its module is gone.")
    assert (client.job(job.id).state, client.job(job.id).progress) == ("failed", 0)


def test_progress_follows_whichever_budget_will_end_first(monkeypatch):
    noted = []
    with monkeypatch.context() as patch:
        patch.setattr(attempt, "time", SimpleNamespace(monotonic=iter([0, 1, 5, 12, 0, 1]).__next__))
        advance = attempt._progress(lambda done, planned: noted.append((done, planned)), 10)
        for done in (21, 30, 40):  # twenty were stored before
            advance(None, done, 2000)
        attempt._progress(lambda done, planned: noted.append((done, planned)), 10)(None, 1, 4)
    assert noted == [(21, 30), (30, 40), (40, 40), (1, 4)]


def test_a_sweep_takes_ranges_as_a_problem_does(client):
    sweep = {"shape": [range(1, 40), (range(8, 17), 64), 128]}
    job = client.submit("scan", sweep=sweep, device="H100")
    assert [task.problem["shape"] for task in job.tasks] == ["1..39", "8..16x64", (128,)]
