"""Users' files and messages to records."""
