"""Work on a data directory that no router is serving from."""
