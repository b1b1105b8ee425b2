"""From records to predictions and reports: one key's learner, and shards of them. No Beam."""
