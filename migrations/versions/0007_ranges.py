"""The range of sizes that a winner serves, and what a job found for a range."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("trials", sa.Column("serves", sa.JSON(none_as_null=True)))
    op.add_column("tasks", sa.Column("summary", sa.Text, nullable=False, server_default=""))
