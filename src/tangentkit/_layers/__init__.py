"""The layers. Each owns its shapes, its kernel rule, its weights and its forward pass."""
