"""Probabilistic invariant ellipsoids."""
