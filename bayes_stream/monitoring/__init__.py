"""Reports to Prometheus and to an HTML page."""

SERIES_KEYS, SERIES_CLASSES = 50, 20  # how many get series of their own, by default
