"""Every command, on inputs that nothing was tuned to, and beside other tools."""
