"""Rounding, tails and sets, each bounded to the safe side."""
