"""Reductions and inner products."""
