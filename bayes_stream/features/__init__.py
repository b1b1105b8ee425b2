"""Records to features: typed fields, words and their hashes."""
