"""Next-token models behind one interface."""
