"""What is kept on disk. `interface.Store` is all that the router knows of it."""
