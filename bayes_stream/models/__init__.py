"""The mathematics. No Beam and no files."""
