"""How far the kernel of a real network moves in training."""
