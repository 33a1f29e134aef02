"""Random closed loops, and a hunt for a counterexample to each certificate: docs/soundness.md."""
