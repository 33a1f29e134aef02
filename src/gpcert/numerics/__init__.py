"""Rounding bounds, compilation and threads."""
