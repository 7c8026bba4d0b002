"""The same messages from every group, through whole pipelines."""
