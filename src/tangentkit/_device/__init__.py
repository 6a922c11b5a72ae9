"""Where large arrays are held. PyTorch is imported only when a device is asked for."""
