"""Payloads that show whether they were altered."""

from hashlib import sha256


def payload_for(name, size=128):
    return f"{name} ".ljust(size - 64, ".") + sha256(name.encode()).hexdigest()


def is_intact(payload):
    return payload == payload_for(payload.partition(" ")[0], len(payload))
