"""What the router does for flows: it shows them, checks drawn ones, and passes deploys on to the workers.

`engine_ids`, `work`, `drain` and `attention` know only the names that flows use. The others import the library's flows,
and with them aiohttp, so the router imports those only once they are needed.
"""
