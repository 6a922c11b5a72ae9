"""Questions about the data, which kernel ridge regression answers without training."""
