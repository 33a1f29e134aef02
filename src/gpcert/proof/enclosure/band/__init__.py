"""Bounds on how far one fixed plant can be from the posterior mean."""
