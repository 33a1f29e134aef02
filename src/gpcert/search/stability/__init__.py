"""The search for a region of attraction."""
