"""The open-loop model and the closed loop: values at points, and enclosures over sets."""
