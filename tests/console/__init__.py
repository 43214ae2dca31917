"""The web console, driven in Chromium against a real broker."""
