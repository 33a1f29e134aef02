"""The kinds of certificate, and the lemmas that they share."""
