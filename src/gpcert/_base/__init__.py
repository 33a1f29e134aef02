"""Errors, frozen values, files and the saved-file container."""
