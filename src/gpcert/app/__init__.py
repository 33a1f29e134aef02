"""The command line, whole jobs, the demos and the papers' figures."""
