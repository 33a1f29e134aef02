"""Estimates of where distributions of states go. Nothing here proves a probability."""
