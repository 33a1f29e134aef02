"""Boxes, ellipsoids, zonotopes and trees of cells."""
