// Traces. The newest epoch takes most of the width, and the ends of earlier ones lie to its left.

import { chainColour, scale, surface } from "./canvas.js";
import { setAttribute } from "./dom.js";
import { count } from "./format.js";

const PAST = 0.11; // the share of the width that an earlier epoch takes

function paintLines(pen, app, segment, x, y, alpha) {
  const length = segment.values.length / segment.chains;
  const smooth = segment.style === "share";
  for (let chain = 0; chain < segment.chains; chain++) {
    if (app.view.chain != null && app.view.chain !== chain) continue;
    const value = (i) => y(segment.values[chain * length + i]);
    const colour = chainColour(pen.theme, chain);
    const style = { alpha: alpha * (smooth ? 1 : 0.75), thickness: smooth ? 1.5 : 1 };
    pen.path(length, (i) => x(i * segment.stride), value, colour, style);
    if (length < 40)
      for (let i = 0; i < length; i++) pen.dot(x(i * segment.stride), value(i), 2, colour, alpha);
  }
}

/** One lane for each chain, inked while the model has its value: a chain that sticks shows blocks. */
function paintLanes(pen, app, segment, x, y, alpha) {
  const length = segment.values.length / segment.chains;
  const lane = (y.start - y.end) / segment.chains;
  for (let chain = 0; chain < segment.chains; chain++) {
    if (app.view.chain != null && app.view.chain !== chain) continue;
    const values = segment.values.subarray(chain * length, (chain + 1) * length);
    for (let start = 0, end = 1; start < length; start = end++) {
      while (end < length && values[end] === values[start]) end++;
      const [left, right] = [x(start * segment.stride), x(end * segment.stride)];
      const colour = chainColour(pen.theme, chain);
      pen.box(
        left,
        y.end + chain * lane,
        right - left,
        lane - 2,
        colour,
        alpha * (0.1 + 0.8 * values[start]),
      );
    }
  }
}

function paintTrace(pen, app, trace, large) {
  const { theme } = pen;
  const left = large ? 4.2 * theme.size : 0;
  const y = scale(trace.low, trace.high, pen.height - 2, large ? theme.size + 6 : 2);
  const past = trace.segments.length - 1;
  const lanes = trace.segments[past].style === "lanes";
  const edge = (i) => (i > past ? pen.width : left + i * PAST * (pen.width - left));
  if (large && !lanes) pen.leftAxis(y, left, pen.width);
  trace.segments.forEach((segment, i) => {
    const x = scale(0, segment.extent, edge(i), edge(i + 1));
    const warm = x(Math.min(segment.warmup, segment.extent)) - x.start;
    pen.box(x.start, y.end - 2, warm, y.start - y.end + 4, theme.shade);
    pen.inside(x, y, () =>
      (lanes ? paintLanes : paintLines)(pen, app, segment, x, y, i < past ? 0.4 : 1),
    );
    if (i === past && trace.exact != null) {
      pen.line(x.start + warm, y(trace.exact), x.end, y(trace.exact), theme.text, { dash: [3, 3] });
    }
    if (i > 0)
      pen.line(x.start, 0, x.start, pen.height, theme.evidence, { alpha: i < past ? 0.4 : 0.9 });
    if (!large) return;
    const room = x.end - x.start - (i === past ? 8 * theme.size : 8);
    if (i > 0 && room > 4 * theme.size) pen.text(segment.edit, x.start + 4, 0, { room });
    if (i === 0 && warm > 5 * theme.size) pen.text("warm-up", x.start + 4, 0);
    if (i === past) pen.text(`${count(segment.draws)} draws`, pen.width, 0, { align: 1 });
  });
  if (large && lanes) {
    const { chains } = trace.segments[past];
    const lane = (y.start - y.end) / chains;
    for (let c = 0; c < chains && lane >= theme.size; c++) {
      pen.text(`chain ${c}`, left - 5, y.end + (c + 0.5) * lane - 1, { align: 1 });
    }
  }
}

export function traceLines(app, large) {
  const plot = surface(app, large ? "trace" : "spark", (pen, trace) =>
    paintTrace(pen, app, trace, large),
  );
  function update(trace) {
    setAttribute(plot.el, "aria-label", `Trace of ${trace.name}`);
    plot.update(trace);
  }
  return { el: plot.el, update };
}
