"""The textbook variants."""
