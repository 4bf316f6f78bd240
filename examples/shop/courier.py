"""Another company's server, which knows nothing of Tardis. `tardis forward` posts webhooks to it."""

import os

from fastapi import FastAPI, HTTPException, Request
from standardwebhooks import Webhook, WebhookVerificationError

app = FastAPI(title="Courier")
webhook = Webhook(os.environ["COURIER_SECRET"])


@app.post("/pickups", status_code=204)
async def pick_up(request: Request) -> None:
    try:
        parcel = webhook.verify(await request.body(), dict(request.headers))["data"]
    except WebhookVerificationError as error:
        raise HTTPException(401, str(error)) from None
    print(f"will pick up order {parcel['order']} for {parcel['customer']}")
