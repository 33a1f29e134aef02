"""Probabilities of success, on a grid."""
