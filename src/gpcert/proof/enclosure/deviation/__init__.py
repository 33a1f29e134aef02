"""Bounds on a GP's posterior standard deviation."""
