"""A problem: a model, a controller, a domain, and the questions asked about them."""
