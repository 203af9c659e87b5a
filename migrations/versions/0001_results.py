"""Kernels, devices, problems, fingerprints, trials and winners."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _link(table: str, column: str, length: int, target: str) -> sa.Column[str]:
    return sa.Column(
        column, sa.String(length), sa.ForeignKey(target, name=f"fk_{table}_{column}"), nullable=False
    )


def upgrade() -> None:
    op.create_table(
        "kernels",
        _required("name", sa.String(64)),
        _required("description", sa.JSON),
        sa.PrimaryKeyConstraint("name", name="pk_kernels"),
    )
    op.create_table(
        "devices",
        _required("id", sa.String(200)),
        _required("description", sa.JSON),
        _required("driver", sa.Text),
        _required("compiler", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_devices"),
    )
    op.create_table(
        "problems",
        _required("id", sa.String(32)),
        _link("problems", "kernel", 64, "kernels.name"),
        _required("fields", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_problems"),
        sa.Index("ix_problems_kernel", "kernel"),
    )
    op.create_table(
        "fingerprints",
        _required("id", sa.String(32)),
        _link("fingerprints", "device", 200, "devices.id"),
        _required("driver", sa.Text),
        _required("compiler", sa.Text),
        _required("timing", sa.Text),
        _required("variant", sa.String(64)),
        _required("source", sa.String(64)),
        sa.PrimaryKeyConstraint("id", name="pk_fingerprints"),
    )
    op.create_table(
        "trials",
        _required("id", sa.String(32)),
        _link("trials", "problem_id", 32, "problems.id"),
        _link("trials", "fingerprint_id", 32, "fingerprints.id"),
        _required("config", sa.JSON),
        _required("stage", sa.String(16)),
        _required("status", sa.String(32)),
        _required("reason", sa.Text),
        sa.Column("time_us", sa.Float),
        sa.Column("roof_us", sa.Float),
        _required("samples_us", sa.JSON),
        _required("launches", sa.JSON),
        _required("clocks_mhz", sa.JSON),
        _required("checks", sa.String(32)),
        sa.Column("timeout_s", sa.Float),
        _required("rivals", sa.JSON),
        _required("verified", sa.Boolean),
        _required("measured_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="pk_trials"),
        sa.Index("ix_trials_problem", "problem_id", "fingerprint_id"),
        sa.Index("ix_trials_measured_at", "measured_at"),
    )
    op.create_table(
        "winners",
        _link("winners", "problem_id", 32, "problems.id"),
        _link("winners", "fingerprint_id", 32, "fingerprints.id"),
        _link("winners", "trial_id", 32, "trials.id"),
        _required("overall", sa.Boolean),
        sa.PrimaryKeyConstraint("problem_id", "fingerprint_id", name="pk_winners"),
        sa.Index("ix_winners_trial", "trial_id"),
    )
