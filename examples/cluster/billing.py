"""A service that knows nothing of the cluster: TARDIS_URL tells it where the routers are."""

from tardis_client import Client, Event

client = Client("billing")


@client.on("order.*")
async def bill(event: Event) -> None:
    print(f"billed {event.key} for {event.payload}")
