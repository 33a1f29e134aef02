"""Testing a certificate against a new log of the rig. These are statistics, not proofs."""
