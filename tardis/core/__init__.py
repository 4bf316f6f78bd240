"""The routing rules as plain objects: no I/O, no asyncio, and time is passed in."""
