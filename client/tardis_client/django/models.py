"""The outbox's two tables."""

from django.db import models

from tardis_client._outbox.rows import MAX_ERROR
from tardis_client.protocol import MAX_NAME


class OutboxRow(models.Model):
    """An event or a cancel that the relay has yet to send. One with an `error` was refused."""

    id = models.BigAutoField(primary_key=True)
    event_id = models.CharField(max_length=MAX_NAME, null=True)
    event_type = models.CharField(max_length=MAX_NAME, null=True)
    event_key = models.CharField(max_length=MAX_NAME, null=True)
    timer = models.CharField(max_length=MAX_NAME, null=True)
    event = models.TextField()
    size = models.IntegerField()
    written_at = models.FloatField()
    due_at = models.FloatField(null=True)
    sent_at = models.FloatField(null=True)
    error = models.CharField(max_length=MAX_ERROR, null=True, blank=True)

    class Meta:
        db_table = "tardis_outbox"
        indexes = (
            models.Index(fields=["timer", "event_key"], name="tardis_outbox_timer"),
            models.Index(fields=["error"], name="tardis_outbox_error"),
        )

    def __str__(self) -> str:
        return f"{self.event_type} {self.event_id}" if self.event_type else f"cancel {self.timer}"


class RelayLease(models.Model):
    """Names the relay that may send."""

    id = models.IntegerField(primary_key=True)
    holder = models.CharField(max_length=MAX_NAME)

    class Meta:
        db_table = "tardis_relay"
        default_permissions = ()
