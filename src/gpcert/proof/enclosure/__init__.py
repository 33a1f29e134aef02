"""Bounds on one step of the loop, over a set of states."""
