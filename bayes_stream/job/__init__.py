"""A job: its settings, its inputs, its graph and the local commit loop."""
