"""Built-in plants, each with the problem file of the same name."""
