"""Formulas, and the graph of elementary operations that they become."""
