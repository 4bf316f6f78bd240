import os

INSTALLED_APPS = ["tardis_client.django", "warehouse"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("WAREHOUSE_DATABASE", "warehouse.db"),
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
