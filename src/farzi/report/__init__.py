"""The results table, the charts and the HTML report."""
