"""The experiments of the two papers, on the demo plants."""
