"""Makes the outbox's two tables."""

from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("event_id", models.CharField(max_length=256, null=True)),
                ("event_type", models.CharField(max_length=256, null=True)),
                ("event_key", models.CharField(max_length=256, null=True)),
                ("timer", models.CharField(max_length=256, null=True)),
                ("event", models.TextField()),
                ("size", models.IntegerField()),
                ("written_at", models.FloatField()),
                ("due_at", models.FloatField(null=True)),
                ("sent_at", models.FloatField(null=True)),
                ("error", models.CharField(max_length=500, null=True, blank=True)),
            ],
            options={
                "db_table": "tardis_outbox",
                "indexes": [
                    models.Index(fields=["timer", "event_key"], name="tardis_outbox_timer"),
                    models.Index(fields=["error"], name="tardis_outbox_error"),
                ],
            },
        ),
        migrations.CreateModel(
            name="RelayLease",
            fields=[
                ("id", models.IntegerField(primary_key=True, serialize=False)),
                ("holder", models.CharField(max_length=256)),
            ],
            options={"db_table": "tardis_relay", "default_permissions": ()},
        ),
    )
