"""Making a summary: its inputs, its start, and its refinement by meta-gradients."""
