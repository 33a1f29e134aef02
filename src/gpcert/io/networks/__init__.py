"""Reading neural networks."""
