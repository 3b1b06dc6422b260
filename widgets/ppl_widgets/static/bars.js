// The belief in a finite model: one button for each value, filled to its probability.

import { h, keyed, setAttribute, setText, show } from "./dom.js";
import { percent } from "./format.js";

function place(node, top, from, to = from) {
  show(node, from != null);
  const [left, right] = [Math.max(from / top, 0), Math.min(to / top, 1)];
  const css = `left:${(100 * left).toFixed(2)}%;width:${(100 * (right - left)).toFixed(2)}%`;
  if (node.css !== css) node.style.cssText = node.css = css;
}

function describe(row) {
  const error = row.error ? ` ± ${(100 * row.error).toFixed(1)} (Monte Carlo error)` : "";
  const others = [
    ["Exact", row.exact],
    ["Prior", row.prior],
    ["Before the last edit", row.before],
  ];
  const lines = others.filter(([, p]) => p != null).map(([name, p]) => `${name}: ${percent(p)}`);
  const hint = row.mark ? "Click to retract" : "Click to choose, shift-click to exclude";
  return [`${row.label}: ${percent(row.p)}${error}`, ...lines, hint].join("\n");
}

function bar(app, model, first) {
  let row = first;
  const [label, value] = [h("span.bar-label"), h("span.bar-value")];
  const [filled, error, prior, before, exact] = ["fill", "error", "prior", "before", "exact"].map(
    (name) => h(`i.${name}`),
  );
  const pick = (event) =>
    app.send("pick", { model, row: row.key, how: event.shiftKey ? "exclude" : app.view.mode });
  const el = h(
    "button.bar",
    {
      type: "button",
      disabled: row.key == null,
      "data-value": row.label,
      onclick: pick,
      onpointermove: () => setAttribute(el, "title", describe(row)),
    },
    label,
    h("span.track", {}, filled, before, error, prior, exact),
    value,
  );
  function update(next) {
    row = next;
    setText(label, row.label);
    setText(value, percent(row.p));
    setAttribute(el, "data-mark", row.mark);
    setAttribute(el, "aria-pressed", Boolean(row.mark));
    place(filled, row.top, 0, row.p ?? 0);
    place(error, row.top, row.error ? row.p - 2 * row.error : null, row.p + 2 * row.error);
    place(before, row.top, row.before == null ? null : 0, row.before);
    place(prior, row.top, row.prior);
    place(exact, row.top, row.exact);
  }
  return { el, update };
}

export function bars(app, model) {
  const el = h("div.bars");
  const rows = keyed(
    el,
    (row) => row.key,
    (row) => bar(app, model, row),
  );
  return { el, update: (belief) => rows(belief.rows.map((row) => ({ ...row, top: belief.top }))) };
}
