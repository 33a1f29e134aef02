"""Probabilistic invariant ellipsoids. The proofs are in docs/proofs/invariance.md."""
