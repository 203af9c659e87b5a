"""Runs of `warptune check`, their cases, the histories that those form, and regressions."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

TIME = sa.DateTime(timezone=True)
RUN, SERIES, KERNEL, DEVICE, WORD = (sa.String(length) for length in (64, 32, 64, 200, 16))


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]


def upgrade() -> None:
    op.create_table(
        "runs",
        *_required(id=RUN, suite=sa.Text, device=DEVICE, commit=sa.Text, branch=sa.Text, dirty=sa.Boolean),
        *_required(base_commit=sa.Text, moves_baseline=sa.Boolean, environment=sa.JSON),
        *_optional(copy_us=sa.Float),
        *_required(started_at=TIME, seconds=sa.Float, outcome=WORD, recorded_by=sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_started_at", "runs", ["started_at"])
    op.create_index("ix_runs_suite", "runs", ["device", "suite", "started_at"])
    op.create_index("ix_runs_commit", "runs", ["commit"])
    op.create_table(
        "series",
        *_required(id=SERIES, name=sa.Text, kernel=KERNEL, problem=sa.JSON, listed_variant=sa.String(64)),
        *_required(device=DEVICE, count=sa.Integer, latest_run=RUN),
        sa.PrimaryKeyConstraint("id", name="pk_series"),
        sa.ForeignKeyConstraint(["latest_run"], ["runs.id"], "fk_series_latest_run"),
    )
    op.create_table(
        "cases",
        *_required(run_id=RUN, position=sa.Integer, kernel=KERNEL, verdict=WORD, threshold=sa.Float),
        *_optional(time_us=sa.Float, baseline_us=sa.Float),
        *_required(rounds_us=sa.JSON, detail=sa.JSON, started_at=TIME),
        *_optional(series_id=SERIES, number=sa.Integer),
        *_required(rerun=sa.Boolean),
        sa.PrimaryKeyConstraint("run_id", "position", name="pk_cases"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], "fk_cases_run_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], "fk_cases_series_id"),
    )
    op.create_index("ix_cases_series", "cases", ["series_id", "started_at", "number"])
    op.create_index("ix_cases_kernel", "cases", ["kernel", "run_id"])
    op.create_table(
        "regressions",
        *_required(id=sa.String(32), series=SERIES, kind=WORD, state=WORD),
        *_required(good_commit=sa.Text, bad_commit=sa.Text, before_us=sa.Float, after_us=sa.Float),
        *_required(run=RUN, opened_at=TIME, note=sa.Text),
        *_optional(acknowledged_by=sa.Text, acknowledged_at=TIME, closed_commit=sa.Text, closed_at=TIME),
        *_optional(good_run=RUN),
        *_required(bad_run=RUN),
        *_optional(accepted_run=RUN, recovered_run=RUN),
        sa.PrimaryKeyConstraint("id", name="pk_regressions"),
        sa.ForeignKeyConstraint(["series"], ["series.id"], "fk_regressions_series"),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], "fk_regressions_run"),
    )
    op.create_index("ix_regressions_series", "regressions", ["series"])
    op.create_index("ix_regressions_state", "regressions", ["state", "opened_at"])
