from django.db import models


class Parcel(models.Model):
    order = models.BigIntegerField(primary_key=True)
    item = models.TextField()
