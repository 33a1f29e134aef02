"""Which starts converge under the mean dynamics."""
