"""Builds, runs, checks and times whole programs."""
