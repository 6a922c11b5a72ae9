"""Claims about the deep network."""
