"""Weighted stencils."""
