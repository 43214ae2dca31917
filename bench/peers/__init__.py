"""The ways to get a page at an offset. Each is a context manager that sets itself up and gives a `Pager`."""
