"""`make bench-cases`: Tardis under other kinds of work, each beside a baseline from the same run."""
