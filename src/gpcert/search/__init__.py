"""Heuristics that propose evidence. Only `proof` can accept it."""
