"""Judges that were fitted to ratings: `empathy`, and your own."""
