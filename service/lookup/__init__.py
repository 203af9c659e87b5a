"""Ranks the configs of a problem, from an index of the stored winners."""
