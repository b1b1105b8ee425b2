"""What is read and written: state bytes, Avro, checkpoints and users' files."""
