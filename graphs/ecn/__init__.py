"""`python -m graphs.ecn`, the same as `ecn reply`."""
