"""Judges that count words, and need no model."""
