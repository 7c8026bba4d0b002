"""People's verdict on an evaluation: a blind sheet of reply pairs, and what it says once it is filled in."""
