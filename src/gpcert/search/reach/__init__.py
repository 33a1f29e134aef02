"""The search for starts that are likely to succeed."""
