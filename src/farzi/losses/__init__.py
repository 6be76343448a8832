"""The loss over a vocabulary, in full or sampled, and its kernels."""
