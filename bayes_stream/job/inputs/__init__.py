"""What a job reads on one machine: files, pipes and Kafka."""
