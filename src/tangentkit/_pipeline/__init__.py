"""From a data file to a saved model, and from a model and a file to a file of predictions."""
