"""Fitted models, and how often untuned problems are asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("kernel", sa.String(64), primary_key=True),
        sa.Column("device", sa.String(200), primary_key=True),
        sa.Column("basis", sa.String(32), primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )
    op.create_table(
        "demand",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("kernel", sa.String(64), nullable=False),
        sa.Column("device", sa.String(200), nullable=False),
        sa.Column("problem", sa.JSON, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
    )
