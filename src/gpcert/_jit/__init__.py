"""Compilation and its cache, threads, vector instructions and the GPU."""
