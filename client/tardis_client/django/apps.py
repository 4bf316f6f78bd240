"""The app's configuration."""

from django.apps import AppConfig


class TardisConfig(AppConfig):
    name = "tardis_client.django"
    label = "tardis"
    verbose_name = "Tardis"
