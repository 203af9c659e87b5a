"""Scans and reductions with a user's own operator."""

from warptune.kernels.own_operators.declaration import register_reduction, register_scan

__all__ = ["register_reduction", "register_scan"]
