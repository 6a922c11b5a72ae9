"""What a kernel says about training, about its predictions and about the data."""
