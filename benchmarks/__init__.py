"""Measurements of gpcert against its targets. Run one as `python -m benchmarks.NAME`."""
