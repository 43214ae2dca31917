"""Riffle beside its peers. README.md gives the method."""
