"""Parsed formulas, the graph of operations that they become, and its enclosures."""
