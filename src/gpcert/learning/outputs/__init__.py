"""Plants whose state is not all measured, and priors whose constants are not known."""
