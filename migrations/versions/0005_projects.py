"""A history for each project, keyed without empty fields, and each regression's size today and its trail."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from warptune.migrations.parting import TABLES, part

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "repositories",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("named_by", sa.String(16), nullable=False),
        sa.Column("address", sa.String(64), nullable=False),
        sa.Column("roots", sa.JSON, nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
    )
    for table in ("runs", "series"):
        op.add_column(table, sa.Column("project", sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("partial", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("retired", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("runs", sa.Column("dismissed_by", sa.Text))
    op.add_column("regressions", sa.Column("now_us", sa.Float, nullable=False, server_default="0"))
    op.add_column("regressions", sa.Column("accepted_us", sa.Float))
    op.add_column("regressions", sa.Column("retired_run", sa.String(64)))
    op.add_column("regressions", sa.Column("trail", sa.JSON, nullable=False, server_default="[]"))
    connection, schema = op.get_bind(), sa.MetaData()
    schema.reflect(connection, only=TABLES)
    runs, series = schema.tables["runs"], schema.tables["series"]
    for suite in connection.scalars(sa.select(runs.c.suite).distinct()).all():
        project = suite.partition("/")[0] or suite
        connection.execute(runs.update().where(runs.c.suite == suite).values(project=project))
    merged = defaultdict(list)
    for old in connection.execute(sa.select(series)).all():
        problem = {name: value for name, value in old.problem.items() if value is not None}
        merged[json.dumps([old.kernel, problem, old.listed_variant, old.device], sort_keys=True)].append(old)
    for olds in merged.values():
        part(connection, schema, olds)
