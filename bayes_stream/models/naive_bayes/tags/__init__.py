"""Several tags for a record."""
