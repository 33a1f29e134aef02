"""Drafting a first problem file from a log."""
