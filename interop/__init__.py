"""Riffle against real Pinot, its Java client and PostgreSQL's JDBC driver. `interop/run` runs these tests."""
