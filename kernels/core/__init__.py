"""Declarations, fields, spaces and the registry. Nothing here imports torch."""
