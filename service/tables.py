"""The schema. Problems and fingerprints are keyed by a hash of their content, so writes can be repeated."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Float,
    ForeignKey,
    Index,
    MetaData,
    String,
    Table,
    Text,
)

metadata = MetaData(
    naming_convention={"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"},
)

kernels = Table(
    "kernels",
    metadata,
    Column("name", String(64), primary_key=True),
    Column("description", JSON, nullable=False),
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
    Index("ix_problems_kernel", "kernel"),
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
    Column("measured_at", DateTime(timezone=True), nullable=False),
    Index("ix_trials_problem", "problem_id", "fingerprint_id"),
    Index("ix_trials_measured_at", "measured_at"),
)

# A fingerprint names one variant's source, so each variant has a winner. One of them is `overall`.
winners = Table(
    "winners",
    metadata,
    Column("problem_id", String(32), ForeignKey("problems.id"), primary_key=True),
    Column("fingerprint_id", String(32), ForeignKey("fingerprints.id"), primary_key=True),
    Column("trial_id", String(32), ForeignKey("trials.id"), nullable=False),
    Column("overall", Boolean, nullable=False),
    Index("ix_winners_trial", "trial_id"),
)
