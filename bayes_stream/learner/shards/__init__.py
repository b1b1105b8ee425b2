"""Many keys' learners as one unit of state."""
