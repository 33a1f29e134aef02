"""Exact import of GPs that other libraries fitted. None of those libraries is required."""
