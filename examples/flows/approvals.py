"""An expense that waits for a person: three days, then a reminder, then four more."""

import asyncio

from tardis_client.flows import App, Context, Flow, Outcome

SMALL = 50

app = App("approvals")


@app.step("triage@1")
async def triage(ctx: Context) -> Outcome:
    return Outcome("small" if ctx.props["amount"] <= SMALL else "large")


answers = {"expense.approved": "pay", "expense.declined": "end"}
expense = Flow("expense", start="triage")
expense.step("triage", run="triage@1", outcomes={"small": "pay", "large": "decide"})
expense.wait("decide", signals=answers, timeout="3d", on_timeout="remind")
expense.step("remind", run="publish@1", props={"type": "expense.overdue"}, next="last_call")
expense.wait("last_call", signals=answers, timeout="4d", on_timeout="lapse")
expense.step("lapse", run="fail@1", props={"message": "nobody decided in a week"})
expense.step("pay", run="publish@1", props={"type": "payment.requested"})
app.add(expense)


async def main() -> None:
    async with app:
        key = await app.start(expense, {"what": "a train ticket", "amount": 120}, wait=True)
        print("A ticket for 120 waits for you. In another terminal:")
        print(f"""  tardis flow signal approvals expense {key} expense.approved '{{"by": "me"}}'""", flush=True)
        run = await app.result(expense, key)
        print(run.status, run.props)


if __name__ == "__main__":
    asyncio.run(main())
