"""Lower bounds on success probabilities, by following sets of starts forward."""
