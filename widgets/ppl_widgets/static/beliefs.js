// The first view: a card for each model, with its belief above its trace.

import { bars } from "./bars.js";
import { h, iconButton, keyed, setAttribute, setText, show } from "./dom.js";
import { count, number, toStep } from "./format.js";
import { histogram, intervals } from "./numbers.js";
import { traceLines } from "./traces.js";

const BELIEFS = { bars, histogram, intervals };

export function headline(belief) {
  if (belief.kind !== "histogram") return belief.note ?? "";
  const grain = belief.sd / 10;
  return belief.sd
    ? `mean ${toStep(belief.mean, grain)} · sd ${number(belief.sd, 2)}`
    : number(belief.mean, 6);
}

function precision(belief) {
  if (!belief.error) return "";
  return `± ${belief.kind === "bars" ? `${number(100 * belief.error, 1)}%` : number(belief.error, 1)}`;
}

function card(app, first) {
  const body = BELIEFS[first.kind](app, first.id);
  const trace = traceLines(app, false);
  const [tag, note, caption, error] = [
    h("span.tag"),
    h("span.note"),
    h("span"),
    h("span", { title: "Monte Carlo error" }),
  ];
  const hide = iconButton("close", `Hide ${first.name}`, () =>
    app.send("hide", { model: first.id }),
  );
  const name = h("b.name", { title: first.name }, first.name);
  const foot = h("div.card-foot", {}, trace.el, h("div.caption", {}, caption, error));
  const el = h(
    "section.card",
    { "data-name": first.name },
    h("header", {}, name, tag, note, hide),
    body.el,
    foot,
  );
  let drawn = null;
  function update(belief) {
    const line = app.state.sparks?.[belief.id];
    show(trace.el, line);
    if (line) trace.update(line);
    setText(caption, line?.caption);
    setAttribute(el, "data-selected", belief.id === app.state.catalogue.selected || null);
    show(hide, app.state.catalogue.total > 4);
    if (belief === drawn && belief.kind === "bars") return;
    drawn = belief;
    setText(tag, belief.tag);
    setText(note, headline(belief));
    setText(error, precision(belief));
    body.update(belief);
  }
  return { el, update };
}

// Each key's field, its words, its mark on bars and its mark on other cards.
const KEYS = [
  ["exact", "exact", "exact"],
  ["prior", "prior", "prior", "dotted"],
  ["before", "before the last edit", "before"],
];

function legendKey([field, text, ...marks]) {
  const swatches = marks.map((mark) => h("span.swatch", {}, h(`i.${mark}`)));
  const el = h("span.key", {}, swatches, text);
  function update(beliefs) {
    const marked = beliefs.filter((b) => [b, ...(b.rows ?? [])].some((x) => x[field] != null));
    show(el, marked.length);
    if (swatches.length === 1) return;
    swatches.forEach((swatch, i) =>
      show(
        swatch,
        marked.some((b) => (b.kind === "bars") === !i),
      ),
    );
  }
  return { el, update };
}

export function beliefsPanel(app) {
  const grid = h("div.cards");
  const cards = keyed(
    grid,
    (belief) => `${belief.id} ${belief.kind}`,
    (belief) => card(app, belief),
  );
  const keys = KEYS.map(legendKey);
  const [more, error] = [h("span.more"), h("span", {}, "± Monte Carlo error")];
  const el = h(
    "div",
    {},
    grid,
    h(
      "div.legend",
      {},
      keys.map((key) => key.el),
      error,
      more,
    ),
  );
  function update({ beliefs = [], catalogue }) {
    cards(beliefs);
    setAttribute(grid, "data-few", beliefs.length <= 3 || null);
    for (const key of keys) key.update(beliefs);
    show(
      error,
      beliefs.some((belief) => belief.error),
    );
    const hidden = catalogue.total > beliefs.length;
    setText(
      more,
      hidden ? `${beliefs.length} of ${count(catalogue.total)} models: search for the others` : "",
    );
  }
  return { el, update };
}
