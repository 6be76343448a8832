"""Improving a summary by meta-gradients."""
