"""Runs the searches that answer a section of a problem, and builds the result."""
