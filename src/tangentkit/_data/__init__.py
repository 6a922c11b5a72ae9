"""Reading data files, and typing, checking and encoding their columns."""
