"""Problem files, logs, networks and saved results: what comes in from outside."""
