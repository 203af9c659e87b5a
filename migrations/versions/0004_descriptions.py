"""Several descriptions of one kernel, a winner for each space and its checks, and columns for what text
held."""

import hashlib
import textwrap
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID, KERNEL = sa.String(32), sa.String(64)
DROP_IN = "a Triton kernel under warptune.autotune"
AGREEMENTS = {"agrees with the reference": "reference", "agrees with other configs": "configs"}
OFFERED = "configs:"


def upgrade() -> None:
    _descriptions()
    _winners()
    _trials()
    with op.batch_alter_table("tasks") as tasks:
        tasks.drop_column("offer")


def _descriptions() -> None:
    old = sa.table("kernels", sa.column("name"), sa.column("description", sa.JSON))
    known = op.get_bind().execute(sa.select(old)).all()
    if op.get_bind().dialect.name == "sqlite":
        # Before 3.35 it cannot drop a column. The problems find their kernels again before the commit.
        op.execute("PRAGMA defer_foreign_keys = ON")
        op.drop_table("kernels")
        kernels = op.create_table(
            "kernels",
            sa.Column("name", KERNEL, nullable=False),
            sa.PrimaryKeyConstraint("name", name="pk_kernels"),
        )
        op.bulk_insert(kernels, [{"name": name} for name, _ in known])
    else:
        op.drop_column("kernels", "description")
    descriptions = op.create_table(
        "descriptions",
        sa.Column("id", ID, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("kernel", KERNEL, nullable=False),
        sa.Column("description", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", "owner", name="pk_descriptions"),
        sa.ForeignKeyConstraint(["kernel"], ["kernels.name"], "fk_descriptions_kernel"),
    )
    rows = [
        {
            "id": hashlib.sha256(name.encode()).hexdigest()[:20],
            "owner": "",
            "kernel": name,
            "description": description | {"drop_in": description["summary"] == DROP_IN},
            "revision": 1,
        }
        for name, description in known
    ]
    op.bulk_insert(descriptions, rows)


def _winners() -> None:
    op.execute(
        "CREATE TABLE earlier_winners AS "
        "SELECT w.problem_id, w.fingerprint_id, t.checks, '' AS space, w.trial_id, w.overall "
        "FROM winners w JOIN trials t ON t.id = w.trial_id"
    )
    op.drop_table("winners")
    op.create_table(
        "winners",
        *[
            sa.Column(name, ID, nullable=False)
            for name in ("problem_id", "fingerprint_id", "checks", "space", "trial_id")
        ],
        sa.Column("overall", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("problem_id", "fingerprint_id", "checks", "space", name="pk_winners"),
        sa.ForeignKeyConstraint(["problem_id"], ["problems.id"], "fk_winners_problem_id"),
        sa.ForeignKeyConstraint(["fingerprint_id"], ["fingerprints.id"], "fk_winners_fingerprint_id"),
        sa.ForeignKeyConstraint(["trial_id"], ["trials.id"], "fk_winners_trial_id"),
    )
    op.create_index("ix_winners_trial", "winners", ["trial_id"])
    op.execute("INSERT INTO winners SELECT * FROM earlier_winners")
    op.drop_table("earlier_winners")


def _trials() -> None:
    added: list[sa.Column[Any]] = [
        sa.Column("inputs", ID, nullable=False, server_default=""),
        sa.Column("space", ID, nullable=False, server_default=""),
        sa.Column("checked_against", sa.String(16)),
        sa.Column("out_of_memory", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("offered", sa.JSON, nullable=False, server_default="[]"),
    ]
    for column in added:
        op.add_column("trials", column)
    trials = sa.table(
        "trials",
        *map(sa.column, ("id", "reason")),
        sa.column("rivals", sa.JSON),
        *[sa.column(column.name, column.type) for column in added],
    )
    op.execute(trials.update().where(trials.c.reason.like("OutOfMemoryError%")).values(out_of_memory=True))
    for reason, against in AGREEMENTS.items():
        op.execute(trials.update().where(trials.c.reason == reason).values(checked_against=against))
    marked = sa.cast(trials.c.rivals, sa.Text).like(f'["{OFFERED}%')
    for key, rivals in op.get_bind().execute(sa.select(trials.c.id, trials.c.rivals).where(marked)).all():
        offered = textwrap.wrap(rivals[0].removeprefix(OFFERED), 8)
        op.execute(trials.update().where(trials.c.id == key).values(offered=offered, rivals=rivals[1:]))
