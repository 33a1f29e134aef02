"""Simulation and quadrature. Nothing here is proved."""
