"""The report page, and the blocks and plots that go on it."""
