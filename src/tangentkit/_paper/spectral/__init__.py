"""Claims about the kernel's spectrum and about generalisation."""
