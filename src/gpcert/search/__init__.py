"""Budgets, progress, and the candidates that searches propose."""
