"""The search for a small invariant ellipsoid."""
