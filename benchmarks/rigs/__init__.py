"""Certificates held against the simulated rigs whose logs they were made from."""
