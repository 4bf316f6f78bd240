"""`tardis forward`."""
