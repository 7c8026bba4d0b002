"""How far a judge can be trusted: agreement with people's ratings, and controls that need none."""
