"""Kernels and posteriors, and prediction from them."""
