"""Sources, readers, splits and samplers."""
