"""Bounds on a GP's posterior mean."""
