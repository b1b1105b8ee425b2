"""One key's life: join labels, predict, score, learn and watch for drift. No Beam."""
