"""Whether a real network of a given width follows its kernel."""
