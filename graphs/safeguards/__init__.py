"""The built-in safeguards. Each is one file, and attaches as a third party's would."""
