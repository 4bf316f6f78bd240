"""The outbox: events that are written in a database transaction, and the relay that publishes them."""
