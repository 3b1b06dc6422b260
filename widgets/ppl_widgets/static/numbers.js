// The belief in a number (a histogram) and in a vector (an interval for each entry).

import { scale, surface } from "./canvas.js";
import { setAttribute } from "./dom.js";
import { number, toStep } from "./format.js";

function outline(pen, heights, x, y, colour, dash) {
  const step = (x.end - x.start) / heights.length;
  pen.path(
    heights.length,
    (i) => x.start + (i + 0.5) * step,
    (i) => y(heights[i]),
    colour,
    {
      thickness: 1.5,
      dash,
    },
  );
}

function paintHistogram(pen, belief, drag) {
  const { theme } = pen;
  const x = scale(belief.low, belief.high, 2, pen.width - 2);
  const floor = pen.height - theme.size - 8;
  const peak = Math.max(...belief.heights);
  const top = Math.min(Math.max(peak, ...(belief.before ?? []), ...(belief.prior ?? [])), 2 * peak);
  const y = scale(0, top || 1, floor, 6);
  const step = (x.end - x.start) / belief.heights.length;
  const span = drag ? [Math.min(...drag), Math.max(...drag)] : belief.span;
  pen.inside(x, y, () => {
    if (span)
      pen.box(x(span[0]), 0, Math.max(x(span[1]) - x(span[0]), 2), floor, theme.evidence, 0.2);
    belief.heights.forEach((height, i) => {
      const gap = step > 4 ? 1 : 0;
      pen.box(x.start + i * step, y(height), step - gap, floor - y(height), theme.accent, 0.85);
    });
    if (belief.before) outline(pen, belief.before, x, y, theme.before, []);
    if (belief.prior) outline(pen, belief.prior, x, y, theme.prior, [2, 3]);
    if (belief.exact) outline(pen, belief.exact, x, y, theme.text, []);
    for (const edge of span ?? [])
      pen.line(x(edge), 0, x(edge), floor, theme.evidence, { thickness: 2 });
  });
  if (drag) {
    const [from, to] = span.map((edge) => toStep(edge, (x.to - x.from) / 50));
    pen.text(`${from} to ${to}`, pen.width, 0, { align: 1, colour: theme.text });
  }
  pen.bottomAxis(x, floor);
  return x;
}

export function histogram(app, model) {
  let [belief, drag, x] = [null, null, null];
  const plot = surface(app, "histogram", (pen, data) => (x = paintHistogram(pen, data, drag)));
  const { el } = plot;
  const at = (event) => x.invert(event.clientX - el.getBoundingClientRect().left);
  function track(next) {
    drag = next;
    plot.draw();
  }
  el.tabIndex = 0;
  el.title = "Drag to keep an interval, click to retract it. Enter types one.";
  el.onpointerdown = (event) => {
    if (event.button !== 0) return;
    el.setPointerCapture(event.pointerId);
    track([at(event), at(event)]);
  };
  el.onpointermove = (event) => drag && track([drag[0], at(event)]);
  el.onpointercancel = () => track(null);
  el.onpointerup = () => {
    if (!drag) return;
    const [low, high] = [Math.min(...drag), Math.max(...drag)];
    const grain = (x.to - x.from) / 50;
    if (app.view.mode === "intervene" && !belief.span)
      app.send("force", { model, value: drag[1], grain });
    else if (x(high) - x(low) > 4) app.send("between", { model, low, high, grain });
    else if (belief.span) app.send("retract", { model });
    track(null);
  };
  el.onkeydown = (event) => event.key === "Enter" && app.compose(belief.template);
  function update(next) {
    belief = next;
    setAttribute(el, "aria-label", `Histogram of ${belief.name}, mean ${number(belief.mean)}`);
    plot.update(belief);
  }
  return { el, update };
}

function paintIntervals(pen, belief) {
  const { theme } = pen;
  const widest = Math.max(...belief.rows.map((row) => pen.context.measureText(row.label).width));
  const x = scale(belief.low, belief.high, widest + 10, pen.width - 4.2 * theme.size);
  const floor = pen.height - theme.size - 8;
  const step = floor / belief.rows.length;
  const roomy = step >= theme.size;
  const every = Math.ceil(theme.size / step);
  pen.inside(x, scale(0, 1, floor, 0), () => {
    if (x.from < 0 && x.to > 0) pen.line(x(0), 0, x(0), floor, theme.line);
    belief.rows.forEach((row, i) => {
      const y = (i + 0.5) * step;
      const range = ([from, to], shift, colour, style) =>
        pen.line(x(from), y + shift, x(to), y + shift, colour, style);
      if (row.prior && roomy) range(row.prior, -5, theme.prior, { dash: [2, 3] });
      if (row.before && roomy) range(row.before, 5, theme.before, { thickness: 2 });
      range(row.outer, 0, theme.accent, { thickness: 1.5 });
      range(row.inner, 0, theme.accent, { thickness: roomy ? 5 : 3 });
      if (row.error)
        range([row.mean - 2 * row.error, row.mean + 2 * row.error], 0, theme.text, {
          thickness: 1.5,
        });
      pen.dot(x(row.mean), y, roomy ? 2.5 : 1.5, theme.text);
    });
  });
  belief.rows.forEach((row, i) => {
    if (i % every) return;
    pen.text(row.label, 0, (i + 0.5) * step);
    pen.text(toStep(row.mean, (x.to - x.from) / 200), pen.width, (i + 0.5) * step, {
      align: 1,
      colour: theme.text,
    });
  });
  pen.bottomAxis(x, floor);
}

export function intervals(app) {
  const plot = surface(app, "intervals", paintIntervals);
  function update(belief) {
    plot.el.style.height = `${Math.min(1.7 * belief.rows.length, 16) + 1.6}em`;
    setAttribute(plot.el, "aria-label", `Intervals that hold 50% and 90% of ${belief.name}`);
    plot.update(belief);
  }
  return { el: plot.el, update };
}
