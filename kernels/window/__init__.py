"""Sums of a sliding window along one axis."""
