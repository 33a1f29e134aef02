"""Checks that a fitted model is good enough to prove things about."""
