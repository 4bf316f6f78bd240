// A flow's document as boxes and arrows. Boxes that are not steps have ids that no step can have.

export const START = "(start)";

/** What a history entry must say for a run to have taken an arrow. */
export const cause = (what, step, detail) => JSON.stringify([what, step, ["finished", "signal"].includes(what) ? detail : null]);

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size && seconds % size === 0) ?? [1, "s"];
  return `${seconds / size} ${unit}`;
}

/** `{nodes: [{id, kind, title, step}], edges: [{from, to, labels, kind, causes}]}`. Ways between the same two boxes share an arrow. */
export function shapeOf({ start, on, steps }) {
  const nodes = new Map([[START, { id: START, kind: "start", title: on ?? "start" }]]);
  const edges = new Map();
  const connect = (from, to, { label, kind, by }) => {
    const key = `${from} ${to}`;
    if (!edges.has(key)) edges.set(key, { key, from, to, kind, labels: new Set(), causes: [] });
    const edge = edges.get(key);
    if (label) edge.labels.add(label);
    if (edge.kind !== kind) edge.kind = null;
    edge.causes.push(by);
  };

  // `closing` is the box that ends the transaction in which a step lies. Steps in none end on a dot of their own.
  const seen = new Set();
  const visit = (id, closing) => {
    if (seen.has(`${id} ${closing}`)) return;
    seen.add(`${id} ${closing}`);
    const step = steps[id];
    nodes.set(id, { id, kind: step.kind, title: id, step });
    let from = id;
    if (step.kind === "transaction") {
      from = `(end of ${id})`;
      connect(id, step.start, { by: cause("entered", id) });
      visit(step.start, from);
      // If no inner path ends, failing is the only way out, and the rest of the graph must still hang on something.
      if (![...edges.values()].some(({ to }) => to === from)) connect(id, from, { label: "if a step fails", kind: "failure", by: cause("error", id) });
      nodes.set(from, { id: from, kind: "closing", title: `end of ${id}`, of: id });
    }
    for (const way of waysOut(id, step)) {
      if (way.to !== "end") {
        connect(from, way.to, way);
        if (steps[way.to].kind !== "join") visit(way.to, step.join ? null : closing);
      } else if (step.kind !== "component") {
        const end = closing ?? `(after ${id})`;
        if (!closing) nodes.set(end, { id: end, kind: "end", title: "end" });
        connect(from, end, way);
      }
    }
    if (step.join) visit(step.join, closing);
  };
  connect(START, start, { by: cause("started", null) });
  visit(start, null);
  return { nodes: [...nodes.values()], edges: [...edges.values()].map((edge) => ({ ...edge, labels: [...edge.labels] })) };
}

function waysOut(id, step) {
  const each = (targets, way) => [targets ?? []].flat().map((to) => ({ to, ...way }));
  const named = (table, what) => Object.entries(table ?? {}).flatMap(([label, to]) => each(to ?? "end", { label, by: cause(what, id, label) }));
  if (step.kind === "fork") return each(step.branches, { by: cause("entered", id) });
  if (step.kind === "join") return each(step.next ?? "end", { by: cause("entered", id) });
  if (step.kind === "wait") {
    // With signals and no `on_timeout`, a timeout fails the run, which is no edge.
    const late = { label: `after ${duration(step.timeout)}`, kind: "timeout", by: cause("timeout", id) };
    return [...named(step.signals, "signal"), ...each(step.on_timeout ?? (step.signals ? null : "end"), late)];
  }
  const endsHere = !step.outcomes && step.run !== "fail@1";
  return [
    ...each(step.next ?? (endsHere ? "end" : null), { by: cause("finished", id, null) }),
    ...named(step.outcomes, "finished"),
    ...each(step.on_failure, { label: "on failure", kind: "failure", by: cause("error", id) }),
  ];
}
