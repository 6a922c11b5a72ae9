"""Training a real network, built in or wrapped."""
