// Which part of the traffic the map shows, and in what order.

export const SHOWN = 14;
export const MOST = 200;

function totals(flows, side) {
  const sums = new Map();
  for (const flow of flows) sums.set(flow[side], (sums.get(flow[side]) ?? 0) + flow.count);
  return sums;
}

const busiest = (sums, most) => [...sums].sort((a, b) => b[1] - a[1]).slice(0, most).map(([name]) => name).sort();

/** The flows that pass through the chosen client id or type, or through any whose name holds `q`. */
function narrow({ published, received }, { q = "", client, type }) {
  const wanted = q.toLowerCase();
  const has = (name) => name.toLowerCase().includes(wanted);
  const through = ([left, right], fits) => {
    const [sent, taken] = [left, right].map((flows) => new Set(flows.filter(fits).map((flow) => flow.type)));
    return [left.filter((flow) => fits(flow) || taken.has(flow.type)), right.filter((flow) => fits(flow) || sent.has(flow.type))];
  };
  let sides = [published, received];
  if (client || type) sides = through(sides, (flow) => flow.client === client || flow.type === type);
  return q ? through(sides, (flow) => has(flow.client) || has(flow.type)) : sides;
}

/** Client ids sit near the middle of their types, so that few lines cross. Counts play no part, so nothing jumps about. */
function side(flows, types, most) {
  const onMap = flows.filter(({ type }) => types.includes(type));
  const sums = totals(flows, "client");
  const names = busiest(sums, most);
  const lines = onMap.filter(({ client }) => names.includes(client));
  const middle = (name) => {
    const places = lines.filter(({ client }) => client === name).map(({ type }) => types.indexOf(type));
    return places.length ? places.reduce((sum, place) => sum + place) / places.length : types.length;
  };
  return { names: names.sort((a, b) => middle(a) - middle(b)), sums, lines, of: sums.size };
}

export function layOut(traffic, query) {
  const [published, received] = narrow(traffic, query);
  const taken = totals(received, "type");
  const sums = new Map([...taken, ...totals(published, "type")]);
  const most = query.all ? MOST : SHOWN;
  const names = busiest(sums, most);
  return { publishers: side(published, names, most), types: { names, sums, of: sums.size }, subscribers: side(received, names, most) };
}
