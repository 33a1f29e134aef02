"""Kernels, the frozen posterior, and their enclosures."""
