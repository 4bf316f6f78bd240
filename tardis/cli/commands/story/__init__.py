"""`tardis story`."""
