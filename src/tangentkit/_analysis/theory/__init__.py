"""What the theorems of the paper assume, demand and promise."""
