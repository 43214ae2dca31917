"""Riffle's answers, compared with those of one unsharded database."""
