"""Prefix scans and the first-order linear recurrence."""
