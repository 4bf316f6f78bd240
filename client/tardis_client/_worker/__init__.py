"""The worker command, which `tardis`, `python -m tardis_client` and Django's manage.py share."""
