"""The schema. Problems and fingerprints are keyed by a hash of their content, so writes can be repeated."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    false,
)


class Time(TypeDecorator[datetime]):
    """In UTC both ways, since SQLite keeps no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))

    process_result_value = process_bind_param


def storable(text: str) -> str:
    """Postgres refuses a NUL, and both databases half a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "?")


metadata = MetaData(
    naming_convention={"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"},
)

# One row, counted up by each write that could change an answer or who may ask. Its lock puts those in order.
revision = Table("revision", metadata, Column("number", BigInteger, primary_key=True, autoincrement=False))

kernels = Table("kernels", metadata, Column("name", String(64), primary_key=True))

# Branches and projects that share a kernel's name each keep theirs. `id` is a hash of the description.
descriptions = Table(
    "descriptions",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("kernel", String(64), ForeignKey("kernels.name"), nullable=False),
    Column("description", JSON, nullable=False),
    # When it was last registered or had a winner. The latest one is listed under the name.
    Column("revision", BigInteger, nullable=False),
)

devices = Table(
    "devices",
    metadata,
    Column("id", String(200), primary_key=True),
    Column("description", JSON, nullable=False),
    Column("driver", Text, nullable=False),
    Column("compiler", Text, nullable=False),
)

problems = Table(
    "problems",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("kernel", String(64), ForeignKey("kernels.name"), nullable=False),
    Column("fields", JSON, nullable=False),
    # When a winner, pin, failure or check of the problem last changed.
    Column("revision", BigInteger, nullable=False, server_default="0"),
    Index("ix_problems_revision", "kernel", "revision"),
)

fingerprints = Table(
    "fingerprints",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("device", String(200), ForeignKey("devices.id"), nullable=False),
    Column("driver", Text, nullable=False),
    Column("compiler", Text, nullable=False),
    Column("timing", Text, nullable=False),
    Column("variant", String(64), nullable=False),
    Column("source", String(64), nullable=False),
)

trials = Table(
    "trials",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("problem_id", String(32), ForeignKey("problems.id"), nullable=False),
    Column("fingerprint_id", String(32), ForeignKey("fingerprints.id"), nullable=False),
    Column("config", JSON, nullable=False),
    Column("stage", String(16), nullable=False),
    Column("status", String(32), nullable=False),
    Column("reason", Text, nullable=False),
    Column("time_us", Float),
    Column("roof_us", Float),
    Column("samples_us", JSON, nullable=False),
    Column("launches", JSON, nullable=False),
    Column("clocks_mhz", JSON, nullable=False),
    Column("checks", String(32), nullable=False),
    Column("timeout_s", Float),
    Column("rivals", JSON, nullable=False),
    Column("verified", Boolean, nullable=False),
    Column("measured_at", Time, nullable=False),
    # It is or once was the overall winner, so a pin can roll back to it.
    Column("has_won", Boolean, nullable=False, server_default=false()),
    Column("inputs", String(32), nullable=False, server_default=""),
    Column("space", String(32), nullable=False, server_default=""),
    Column("checked_against", String(16)),
    Column("out_of_memory", Boolean, nullable=False, server_default=false()),
    Column("offered", JSON, nullable=False, server_default="[]"),
    Column("serves", JSON(none_as_null=True)),
    Index("ix_trials_problem", "problem_id", "fingerprint_id"),
    Index("ix_trials_measured_at", "measured_at"),
)

# A fingerprint names one variant's source, so each variant has a winner. One of them is `overall`.
winners = Table(
    "winners",
    metadata,
    Column("problem_id", String(32), ForeignKey("problems.id"), primary_key=True),
    Column("fingerprint_id", String(32), ForeignKey("fingerprints.id"), primary_key=True),
    Column("checks", String(32), primary_key=True),
    Column("space", String(32), primary_key=True),
    Column("trial_id", String(32), ForeignKey("trials.id"), nullable=False),
    Column("overall", Boolean, nullable=False),
    Index("ix_winners_trial", "trial_id"),
)

# Each can be fitted again from the trials. `basis` is a hash of the code that it is a model of.
models = Table(
    "models",
    metadata,
    Column("kernel", String(64), primary_key=True),
    Column("device", String(200), primary_key=True),
    Column("basis", String(32), primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("content", Text, nullable=False),
)

# How often a server was asked for a problem without a winner of its own, and when last.
demand = Table(
    "demand",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("kernel", String(64), nullable=False),
    Column("device", String(200), nullable=False),
    Column("problem", JSON, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("asked_at", Time, nullable=False),
)

pins = Table(
    "pins",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("problem_id", String(32), ForeignKey("problems.id"), nullable=False),
    Column("device", String(200), ForeignKey("devices.id"), nullable=False),
    Column("trial_id", String(32), ForeignKey("trials.id"), nullable=False),
    Column("note", Text, nullable=False),
    Column("pinned_by", Text, nullable=False),
    Column("pinned_at", Time, nullable=False),
    Column("unpinned_by", Text),
    Column("unpinned_at", Time),
    Index("ix_pins_problem", "problem_id", "device"),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", String(64), primary_key=True),
    Column("name", String(64), nullable=False),
    Column("scope", String(16), nullable=False),
    Column("created_at", Time, nullable=False),
    Column("revoked_at", Time),
)

# `key` is a hash of what was asked for, by which identical waiting jobs merge.
jobs = Table(
    "jobs",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("key", String(32), nullable=False),
    Column("kind", String(16), nullable=False),
    Column("kernel", String(64), nullable=False),
    Column("device", String(200), nullable=False),
    Column("budget", JSON, nullable=False),
    Column("state", String(16), nullable=False),
    Column("submitted_by", Text, nullable=False),
    Column("submitted_at", Time, nullable=False),
    Column("finished_at", Time),
    Column("cancelled_by", Text),
    Index("ix_jobs_state", "state"),
    Index("ix_jobs_submitted_at", "submitted_at"),
)

# One problem of a job. Only the latest of the `attempts` may write.
tasks = Table(
    "tasks",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("job_id", String(32), ForeignKey("jobs.id"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("problem", JSON, nullable=False),
    Column("state", String(16), nullable=False),
    Column("reason", Text, nullable=False, default=""),
    Column("warning", Text, nullable=False, default=""),
    Column("summary", Text, nullable=False, server_default=""),
    Column("attempts", Integer, nullable=False, default=0),
    Column("done", Integer, nullable=False, default=0),
    Column("planned", Integer),
    Column("worker", Text),
    Column("started_at", Time),
    Column("trial_id", String(32), ForeignKey("trials.id")),
    Index("ix_tasks_job", "job_id"),
    Index("ix_tasks_state", "state"),
)

# Times are seconds by the database's clock.
workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("description", JSON, nullable=False),
    Column("draining", Boolean, nullable=False),
    Column("warning", Text, nullable=False),
    Column("seen_at", Float, nullable=False),
    Column("expires_at", Float, nullable=False),
)

# Runs name their kernels and devices without a foreign key, so that recording one changes no answer.
runs = Table(
    "runs",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("suite", Text, nullable=False),
    Column("device", String(200), nullable=False),
    Column("commit", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("dirty", Boolean, nullable=False),
    Column("base_commit", Text, nullable=False),
    Column("moves_baseline", Boolean, nullable=False),
    Column("environment", JSON, nullable=False),
    Column("copy_us", Float),
    Column("started_at", Time, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("outcome", String(16), nullable=False),
    Column("recorded_by", Text, nullable=False),
    Column("project", Text, nullable=False, server_default=""),
    Column("partial", Boolean, nullable=False, server_default=false()),
    Column("retired", JSON, nullable=False, server_default="[]"),
    # Who cleared the alarms for its wrong and vanished cases.
    Column("dismissed_by", Text),
    Index("ix_runs_started_at", "started_at"),
    Index("ix_runs_suite", "device", "suite", "started_at"),
    Index("ix_runs_commit", "commit"),
)

# The clones that a project is known by, with the fields of their `Origin`.
repositories = Table(
    "repositories",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("project", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("named_by", String(16), nullable=False),
    Column("address", String(64), nullable=False),
    Column("roots", JSON, nullable=False),
    Column("seen_at", Time, nullable=False),
)

# One history. `name` is that of its newest case but for reruns, which is in `latest_run`.
series = Table(
    "series",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("name", Text, nullable=False),
    Column("kernel", String(64), nullable=False),
    Column("problem", JSON, nullable=False),
    Column("listed_variant", String(64), nullable=False),
    Column("device", String(200), nullable=False),
    Column("count", Integer, nullable=False),
    Column("latest_run", String(64), ForeignKey("runs.id"), nullable=False),
    Column("project", Text, nullable=False, server_default=""),
)

# Only a point of a history has a `series_id`, and a `number` that counts arrivals there. A `rerun` is of a
# commit that the history had left behind. `detail` has the fields that no query needs.
cases = Table(
    "cases",
    metadata,
    Column("run_id", String(64), ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("kernel", String(64), nullable=False),
    Column("verdict", String(16), nullable=False),
    Column("threshold", Float, nullable=False),
    Column("time_us", Float),
    Column("baseline_us", Float),
    Column("rounds_us", JSON, nullable=False),
    Column("detail", JSON, nullable=False),
    Column("started_at", Time, nullable=False),
    Column("series_id", String(32), ForeignKey("series.id")),
    Column("number", Integer),
    Column("rerun", Boolean, nullable=False),
    Index("ix_cases_series", "series_id", "started_at", "number"),
    Index("ix_cases_kernel", "kernel", "run_id"),
)

# `run` opened it. The other runs place it in its history: the last good point, the first bad one, the last
# at the time that was accepted, the first that had recovered, and the one that closed it by retiring its
# case.
regressions = Table(
    "regressions",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("series", String(32), ForeignKey("series.id"), nullable=False),
    Column("kind", String(16), nullable=False),
    Column("state", String(16), nullable=False),
    Column("good_commit", Text, nullable=False),
    Column("bad_commit", Text, nullable=False),
    Column("before_us", Float, nullable=False),
    Column("after_us", Float, nullable=False),
    Column("run", String(64), ForeignKey("runs.id"), nullable=False),
    Column("opened_at", Time, nullable=False),
    Column("note", Text, nullable=False),
    Column("acknowledged_by", Text),
    Column("acknowledged_at", Time),
    Column("closed_commit", Text),
    Column("closed_at", Time),
    Column("good_run", String(64)),
    Column("bad_run", String(64), nullable=False),
    Column("accepted_run", String(64)),
    Column("recovered_run", String(64)),
    Column("now_us", Float, nullable=False, server_default="0"),
    Column("accepted_us", Float),
    Column("retired_run", String(64)),
    Column("trail", JSON, nullable=False, server_default="[]"),
    Index("ix_regressions_series", "series"),
    Index("ix_regressions_state", "state", "opened_at"),
)
