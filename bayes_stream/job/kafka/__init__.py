"""Kafka through one client library, on this machine and on a runner's workers alike."""
