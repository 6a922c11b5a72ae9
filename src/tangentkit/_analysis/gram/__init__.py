"""The kernel matrix H behind one interface, whether it is held whole or known by its products."""
