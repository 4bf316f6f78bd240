"""The `tardis_router` fixture for pytest. Loading its plugin imports nothing else of Tardis."""
