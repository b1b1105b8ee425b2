"""A job's state on disk: logs of each key, and the files that say which of them count."""
