"""Any PyTorch module behind one interface, and the built-in models."""
