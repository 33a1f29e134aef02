"""What each section of a problem asks."""
