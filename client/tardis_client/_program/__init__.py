"""A command's own process: its signals, its log, its errors, and the user's module that it may import."""
