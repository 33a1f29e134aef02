"""Bounds on the probability at every start at once, by going backward on a grid."""
