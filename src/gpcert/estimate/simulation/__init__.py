"""Simulated runs of a loop."""
