// Places boxes in layers from top to bottom. Between two layers of boxes lies one for the arrows' labels.
// An arrow has a cell in each layer that it crosses, so it never runs through a box.

const MARGIN = 20;
const GAP = 18;
const BETWEEN_LAYERS = 17;
const SWEEPS = 12;
const PORT_GAP = 26;
const ARROW = 6;

/** Nodes have `id`, `width` and `height`; edges `from`, `to` and, if labelled, a `width` and `height`. The first node leads to all. */
export function layOut(nodes, edges) {
  const rank = ranks(nodes[0].id, edges);
  const layers = [];
  const cells = new Map();
  const sizes = new Map(nodes.map((node) => [node.id, node]));
  const cell = (id, layer, { width = 0, height = 0 } = {}) => {
    if (!cells.has(id)) (layers[layer] ??= []).push(cells.set(id, { layer, width, height, isMain: sizes.has(id), above: new Set(), below: new Set() }).get(id));
    return cells.get(id);
  };
  const box = (id) => cell(id, 2 * rank.get(id), sizes.get(id));

  const chains = edges.map((edge) => {
    const chain = [box(edge.from)];
    const last = 2 * rank.get(edge.to);
    const way = last < chain[0].layer ? -1 : 1;
    // Past their labels, arrows to one box run together: fifty failure edges make one line.
    const shared = (layer) => cell(`${edge.to} ${way} ${layer}`, layer);
    const first = chain[0].layer + way;
    chain.push(edge.width || edge.from === edge.to ? cell(edge, first, edge) : shared(first));
    if (edge.from !== edge.to) for (let layer = first + way; layer !== last; layer += way) chain.push(shared(layer));
    chain.push(box(edge.to));
    if (last === first + 1 && way > 0) chain[1].isMain = true;
    for (const [upper, lower] of pairs(chain).map((pair) => pair.sort((a, b) => a.layer - b.layer))) {
      upper.below.add(lower);
      lower.above.add(upper);
    }
    return chain;
  });

  order(layers);
  const size = { width: spread(layers), height: stack(layers) };
  const at = ({ x, y }) => ({ x, y });
  return {
    ...size,
    nodes: nodes.map((node) => ({ ...node, ...at(box(node.id)) })).sort((a, b) => a.y - b.y || a.x - b.x),
    edges: edges.map((edge, index) => ({ ...edge, ...at(chains[index][1]), ...line(chains[index]) })),
  };
}

const pairs = (list) => list.slice(1).map((item, index) => [list[index], item]);
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;

/** Each box lies below all that lead to it, other than by an edge that closes a loop. */
function ranks(root, edges) {
  const out = Map.groupBy(edges, ({ from }) => from);
  const finished = new Map();
  const seen = new Set();
  const visit = (id) => {
    seen.add(id);
    for (const { to } of out.get(id) ?? []) if (!seen.has(to)) visit(to);
    finished.set(id, finished.size);
  };
  visit(root);
  const rank = new Map([[root, 0]]);
  for (const id of [...finished.keys()].reverse()) {
    for (const { to } of out.get(id) ?? []) if (finished.get(to) < finished.get(id)) rank.set(to, Math.max(rank.get(to) ?? 0, rank.get(id) + 1));
  }
  return rank;
}

/** Down and up in turn, with the side from which each sweep comes. */
function* sweeps(layers, count) {
  for (let sweep = 0; sweep < count; sweep++) yield sweep % 2 ? [layers.toReversed(), "below"] : [layers, "above"];
}

/** Sorts each layer by where its neighbours are, and keeps the order with the fewest crossings. */
function order(layers) {
  const number = (layer) => layer.forEach((cell, place) => (cell.place = place));
  layers.forEach(number);
  let best = { crossings: Infinity };
  for (const [inTurn, side] of sweeps(layers, SWEEPS)) {
    for (const layer of inTurn) {
      for (const cell of layer) cell.pull = cell[side].size ? mean([...cell[side]].map(({ place }) => place)) : cell.place;
      number(layer.sort((a, b) => a.pull - b.pull));
    }
    const crossings = layers.reduce((sum, layer) => sum + crossingsBelow(layer), 0);
    if (crossings < best.crossings) best = { crossings, layers: layers.map((layer) => [...layer]) };
    if (!crossings) break;
  }
  best.layers.forEach((layer, index) => (layers[index] = layer));
}

function crossingsBelow(layer) {
  const ends = layer.flatMap((cell) => [...cell.below].map(({ place }) => place).sort((a, b) => a - b));
  return ends.reduce((sum, end, index) => sum + ends.slice(0, index).filter((earlier) => earlier > end).length, 0);
}

/** Gives each cell its x, and returns the width. A cell follows its neighbours; loops and jumps give way, to keep the main path straight. */
function spread(layers) {
  const all = layers.flat();
  for (const cell of all) cell.x = 0;
  for (const [inTurn, side] of sweeps(layers, SWEEPS + 1)) {
    for (const layer of inTurn) {
      const wishes = layer.map((cell) => {
        const near = [...cell[side]];
        const alike = near.filter(({ isMain }) => isMain === cell.isMain);
        const followed = alike.length ? alike : near;
        return { x: followed.length ? mean(followed.map(({ x }) => x)) : cell.x, weight: cell.isMain ? 1 : 0.001 };
      });
      pack(layer, wishes);
    }
  }
  straighten(layers);
  const left = all.reduce((least, { x, width }) => Math.min(least, x - width / 2), Infinity);
  for (const cell of all) cell.x = Math.round(cell.x - left + MARGIN);
  return all.reduce((most, { x, width }) => Math.max(most, x + width / 2), 0) + MARGIN;
}

/** Cells that would overlap move as one block, to the mean of their wishes. */
function pack(layer, wishes) {
  const blocks = [];
  let offset = 0;
  const offsets = layer.map((cell, index) => (offset += index && (layer[index - 1].width + cell.width) / 2 + GAP));
  for (const [index, { x, weight }] of wishes.entries()) {
    let block = { first: index, x: x - offsets[index], weight };
    while (blocks.length && blocks.at(-1).x > block.x) {
      const before = blocks.pop();
      const both = before.weight + block.weight;
      block = { first: before.first, x: (before.x * before.weight + block.x * block.weight) / both, weight: both };
    }
    blocks.push(block);
  }
  layer.forEach((cell, index) => (cell.x = blocks.findLast(({ first }) => first <= index).x + offsets[index]));
}

/** A line across several layers gets one x, where there is an x that is free in all of them. */
function straighten(layers) {
  const isLine = ({ width, isMain }) => !width && !isMain;
  for (const top of layers.flat().filter((cell) => isLine(cell) && ![...cell.above].some(isLine))) {
    const line = [top];
    for (const cell of line) line.push(...[...cell.below].filter(isLine));
    let [least, most] = [-Infinity, Infinity];
    for (const cell of line) {
      const layer = layers[cell.layer];
      const [left, right] = [-1, 1].map((side) => layer[layer.indexOf(cell) + side]);
      if (left) least = Math.max(least, left.x + left.width / 2 + GAP);
      if (right) most = Math.min(most, right.x - right.width / 2 - GAP);
    }
    const x = Math.min(most, Math.max(least, mean(line.map(({ x }) => x))));
    if (least <= most) for (const cell of line) cell.x = x;
  }
}

/** Gives each cell its y, and returns the height. A layer gets more room above it if arrows come from far aside. */
function stack(layers) {
  let y = MARGIN - BETWEEN_LAYERS;
  for (const layer of layers) {
    const aside = Math.max(0, ...layer.flatMap((cell) => [...cell.above].map(({ x }) => Math.abs(x - cell.x))));
    const depth = Math.max(...layer.map(({ height }) => height));
    y += BETWEEN_LAYERS + Math.min(40, Math.round(aside / 7));
    for (const cell of layer) Object.assign(cell, { y: y + depth / 2, depth });
    y += depth;
  }
  return y + MARGIN;
}

/** Where the arrow to or from `other` meets a box. Arrows keep their order along its side. */
function port(box, other) {
  const sharing = [...(other.layer > box.layer ? box.below : box.above)].sort((a, b) => a.x - b.x);
  const middle = mean(sharing.flatMap(({ isMain }, index) => (isMain || !sharing.some((cell) => cell.isMain) ? [index] : [])));
  const gap = Math.min(PORT_GAP, (box.width * 0.33) / Math.max(middle, sharing.length - 1 - middle));
  return box.x + (sharing.indexOf(other) - middle) * gap;
}

/** The arrow's `path` and the `tip` that ends it, as SVG paths. */
function line(chain) {
  const [from, next, before, to] = [chain[0], chain[1], chain.at(-2), chain.at(-1)];
  const way = Math.sign(next.layer - from.layer);
  const bend = (x0, y0, x1, y1) => `C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  const tip = (x, y, towards) => `M${x} ${y}l-4 ${-towards * (ARROW + 1)}h8z`;
  let [x, y] = [port(from, next), from.y + (way * from.height) / 2];
  if (from === to) {
    const [up, down] = [y + ARROW, next.y];
    return { path: `M${x - 7} ${y}${bend(x - 7, y, next.x - 7, down)}a7 7 0 0 0 14 0${bend(next.x + 7, down, x + 7, up)}`, tip: tip(x + 7, y, -1) };
  }
  let path = `M${x} ${y}V${(y = from.y + (way * from.depth) / 2)}`;
  for (const cell of chain.slice(1, -1).filter(({ depth }) => depth || chain.length > 3)) {
    path += `${bend(x, y, cell.x, cell.y - (way * cell.depth) / 2)}v${way * cell.depth}`;
    [x, y] = [cell.x, cell.y + (way * cell.depth) / 2];
  }
  const [endX, endY] = [port(to, before), to.y - (way * to.height) / 2];
  path += `${bend(x, y, endX, to.y - way * (to.depth / 2 + ARROW))}V${endY - way * ARROW}`;
  return { path, tip: tip(endX, endY, way) };
}
