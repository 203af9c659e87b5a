"""Pins, tokens, jobs and workers, and the revision that tells a server what has changed."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)


def _table(name: str, required: dict[str, Any], optional: dict[str, Any], **links: str) -> sa.Table:
    """The first required column is the key."""
    return op.create_table(
        name,
        *[sa.Column(column, kind, nullable=False, autoincrement=False) for column, kind in required.items()],
        *[sa.Column(column, kind) for column, kind in optional.items()],
        sa.PrimaryKeyConstraint(next(iter(required)), name=f"pk_{name}"),
        *[sa.ForeignKeyConstraint([column], [to], f"fk_{name}_{column}") for column, to in links.items()],
    )


def upgrade() -> None:
    op.bulk_insert(_table("revision", {"number": sa.BigInteger}, {}), [{"number": 1}])
    op.add_column("problems", sa.Column("revision", sa.BigInteger, nullable=False, server_default="0"))
    op.execute("UPDATE problems SET revision = 1")
    op.drop_index("ix_problems_kernel")
    op.create_index("ix_problems_revision", "problems", ["kernel", "revision"])
    op.add_column("trials", sa.Column("has_won", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE trials SET has_won = true WHERE id IN (SELECT trial_id FROM winners WHERE overall)")
    _table(
        "pins",
        {
            "id": sa.String(32),
            "problem_id": sa.String(32),
            "device": sa.String(200),
            "trial_id": sa.String(32),
            "note": sa.Text,
            "pinned_by": sa.Text,
            "pinned_at": TIME,
        },
        {"unpinned_by": sa.Text, "unpinned_at": TIME},
        problem_id="problems.id",
        device="devices.id",
        trial_id="trials.id",
    )
    op.create_index("ix_pins_problem", "pins", ["problem_id", "device"])
    _table(
        "tokens",
        {"hash": sa.String(64), "name": sa.String(64), "scope": sa.String(16), "created_at": TIME},
        {"revoked_at": TIME},
    )
    _table(
        "jobs",
        {
            "id": sa.String(32),
            "key": sa.String(32),
            "kind": sa.String(16),
            "kernel": sa.String(64),
            "device": sa.String(200),
            "budget": sa.JSON,
            "state": sa.String(16),
            "submitted_by": sa.Text,
            "submitted_at": TIME,
        },
        {"finished_at": TIME, "cancelled_by": sa.Text},
    )
    op.create_index("ix_jobs_state", "jobs", ["state"])
    op.create_index("ix_jobs_submitted_at", "jobs", ["submitted_at"])
    _table(
        "tasks",
        {
            "id": sa.String(32),
            "job_id": sa.String(32),
            "position": sa.Integer,
            "problem": sa.JSON,
            "state": sa.String(16),
            "reason": sa.Text,
            "warning": sa.Text,
            "offer": sa.Integer,
            "attempts": sa.Integer,
            "done": sa.Integer,
        },
        {"planned": sa.Integer, "worker": sa.Text, "started_at": TIME, "trial_id": sa.String(32)},
        job_id="jobs.id",
        trial_id="trials.id",
    )
    op.create_index("ix_tasks_job", "tasks", ["job_id"])
    op.create_index("ix_tasks_state", "tasks", ["state"])
    _table(
        "workers",
        {
            "id": sa.Text,
            "description": sa.JSON,
            "draining": sa.Boolean,
            "warning": sa.Text,
            "seen_at": sa.Float,
            "expires_at": sa.Float,
        },
        {},
    )
