"""A flow of three steps, on Tardis and on DBOS."""
