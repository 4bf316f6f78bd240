"""Measurements of Tardis: beside other brokers (`make bench`), and under other kinds of work (`make bench-cases`)."""
