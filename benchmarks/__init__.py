"""Speed, memory and quality measurements. Their results are in `results/`."""
