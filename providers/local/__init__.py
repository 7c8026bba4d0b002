"""Models that run in this process. Importing `engine`, `forward` or `hardware` loads torch."""
