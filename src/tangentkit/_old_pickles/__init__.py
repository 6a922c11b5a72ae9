"""Opening the pickles of release 0.1.0, which name its private classes and hold their fields."""
