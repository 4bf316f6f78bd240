// Recent samples as lines. Pointing at it, or the arrow keys, puts that moment's values in the legend.

import { h } from "../dom.js";
import { clock, short } from "../format.js";
import { redraw } from "../frames.js";
import { card } from "../parts.js";
import { keep } from "../resources.js";

const SIZE = 1000;
const LEAST_SPAN = 30_000;

/** A round number at or above `value` whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return unit * [2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

export function chart(title, samples, series) {
  const cursor = keep(`chart ${title}`, { at: null });
  const times = samples.map(({ time }) => Date.parse(time));
  const end = times.at(-1);
  const start = Math.min(times[0], end - LEAST_SPAN);
  const top = ceiling(Math.max(0, ...samples.flatMap((sample) => series.map(({ name }) => sample[name]))));
  const x = (index) => Math.round(((times[index] - start) / (end - start)) * SIZE);
  const y = (value) => Math.round(SIZE - (value / top) * SIZE);
  const pointed = cursor.at === null ? -1 : times.findIndex((time) => time >= cursor.at);
  const shown = samples.at(pointed);

  const point = (at) => {
    cursor.at = at ?? null;
    redraw();
  };
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    point(start + ((event.clientX - left) / width) * (end - start));
  };
  const onkeydown = ({ key }) => {
    if (key === "ArrowLeft") point(times[Math.max(0, (pointed < 0 ? times.length : pointed) - 1)]);
    if (key === "ArrowRight" && pointed >= 0) point(times[pointed + 1]);
  };
  const line = ({ name, tone }) => {
    const points = samples.map((sample, index) => `${x(index)},${y(sample[name])}`).join(" ");
    return h("g", { class: tone }, h("polygon", { points: `${x(0)},${SIZE} ${points} ${SIZE},${SIZE}` }), h("polyline", { points }));
  };
  const plot = h(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.grid", { d: [0, SIZE / 2, SIZE].map((level) => `M0 ${level}H${SIZE}`).join("") }),
    shown && series.map(line).reverse(),
    pointed >= 0 && h("path.cursor", { d: `M${x(pointed)} 0V${SIZE}` }),
  );
  const reading = { tabindex: 0, role: "img", "aria-label": `${title}; the arrow keys read earlier values`, onpointermove, onkeydown };
  return card(
    title,
    { kind: "chart", aside: pointed >= 0 && h("small", clock(shown.time)) },
    h("p.legend", series.map(({ name, label, tone }) => h("span", { class: tone }, `${label} `, h("b", shown ? short(shown[name]) : "–")))),
    h(
      "div.axes",
      h("div.y", [top, top / 2, 0].map((value) => h("span", short(value)))),
      h("div.plot", { ...reading, onpointerleave: () => point(), onblur: () => point() }, plot),
      h("div.x", shown ? [start, (start + end) / 2, end].map((time) => h("span", clock(time))) : "Taking the first sample…"),
    ),
  );
}
