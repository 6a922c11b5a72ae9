"""Compiled fast paths. Each kernel here declines the layers that it does not know."""
