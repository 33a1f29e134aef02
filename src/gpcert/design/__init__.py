"""Help with choosing a controller."""
