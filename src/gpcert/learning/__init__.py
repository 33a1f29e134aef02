"""From logged transitions to a checked model."""
