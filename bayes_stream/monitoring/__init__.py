"""Reports to Prometheus and to an HTML page."""
