"""Alembic revisions. They import no application code."""
