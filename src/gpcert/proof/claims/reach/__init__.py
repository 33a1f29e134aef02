"""Probabilities of success, by tubes."""
