"""A Django project whose `Order` is read from whichever database a test chooses."""
