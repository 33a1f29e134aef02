"""One problem over a range of settings."""
