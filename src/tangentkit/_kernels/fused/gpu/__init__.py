"""Fused GPU loops, in Triton."""
