"""HTTP, WebSocket and server-sent events. This layer translates; the rules are in the router and core."""
