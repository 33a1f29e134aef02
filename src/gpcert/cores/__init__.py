"""The equilibrium, and the contracting and stochastic ellipsoids around it."""
