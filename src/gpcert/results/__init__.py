"""What users get back: each certificate or estimate, with its wording and pictures."""
