import os

INSTALLED_APPS = ["tardis_client.django", "warehouse"]
USE_TZ, TIME_ZONE = False, None  # Logs then have the machine's time, as those of the other services do.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("WAREHOUSE_DATABASE", "warehouse.db"),
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
