"""The flows that are measured. Their steps do next to nothing, so what is timed is the engine."""

from tardis_client.flows import App, Context, Flow, Outcome

app = App("bench")


@app.step("add@1")
async def add(ctx: Context) -> dict[str, int]:
    return {"total": ctx.props["total"] + ctx.props["add"]}


@app.step("count@1")
async def count(ctx: Context) -> Outcome:
    total = ctx.props.get("total", 0) + 1
    return Outcome("again" if total < ctx.props["size"] else "enough", {"total": total})


@app.step("double@1")
async def double(ctx: Context) -> int:
    return 2 * ctx.item


@app.step("tally@1")
async def tally(ctx: Context) -> dict[str, int]:
    return {"total": sum(result == 2 * index for index, result in enumerate(ctx.results))}


three = Flow("three", start="first")
three.step("first", run="add@1", props={"add": 1}, next="second")
three.step("second", run="add@1", props={"add": 10}, next="third")
three.step("third", run="add@1", props={"add": 100})
app.add(three)
app.add(Flow("loop", start="count").step("count", run="count@1", outcomes={"again": "count", "enough": "end"}))
app.add(Flow("map", start="double").map("double", over="size", run="double@1", reduce="tally@1"))
app.add(Flow("wait", start="rest").wait("rest", signals={"bench.woken": "end"}, timeout="14d", on_timeout="end"))
