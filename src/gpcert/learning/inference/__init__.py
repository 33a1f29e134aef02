"""The posterior given every row of a log, with sensor noise told from process noise."""
