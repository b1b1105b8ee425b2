"""The sparse table of counts by word and class, which every variant shares."""
