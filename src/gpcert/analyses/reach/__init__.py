"""Proved probabilities of reaching, or staying in, a set."""
