"""Run folders: what a long job saves as it goes, and what can be read back from one."""
