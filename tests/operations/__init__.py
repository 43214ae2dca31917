"""Riffle as its operator meets it: access, TLS, poolers, deadlines, several brokers and faults."""
