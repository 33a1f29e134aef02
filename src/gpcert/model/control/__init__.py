"""Controllers. Each adds its own nodes to a graph, which evaluates and encloses it."""
