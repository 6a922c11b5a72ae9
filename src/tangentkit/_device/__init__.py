"""Working on a PyTorch device. Only a request for one imports this folder."""
