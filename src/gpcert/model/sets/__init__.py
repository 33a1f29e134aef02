"""Boxes and ellipsoids, as users write them."""
