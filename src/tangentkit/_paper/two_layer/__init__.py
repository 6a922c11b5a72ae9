"""Claims about training the two-layer network."""
