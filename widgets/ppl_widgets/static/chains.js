// Every chain's traces, the log density, and two models against each other.

import { h, keyed, setAttribute, setText, show } from "./dom.js";
import { planeView } from "./plane.js";
import { traceLines } from "./traces.js";

function chainButton(app, chain) {
  const onclick = () => app.set({ chain: app.view.chain === chain ? null : chain });
  const dot = h("i.dot", { style: `background:var(--pw-chain-${chain % 8})` });
  const el = h(
    "button.chip",
    { type: "button", title: "Show this chain alone", onclick },
    dot,
    `Chain ${chain}`,
  );
  return { el, update: () => setAttribute(el, "aria-pressed", app.view.chain === chain) };
}

function traceRow(app, first) {
  const lines = traceLines(app, true);
  const note = h("span.note");
  const header = h("header", {}, h("b.name", {}, first.name), note);
  const el = h("section.trace-row", { "data-name": first.name }, header, lines.el);
  function update(trace) {
    setText(note, trace.caption);
    lines.update(trace);
  }
  return { el, update };
}

export function chainsPanel(app) {
  const [picker, list] = [h("div.row"), h("div.traces")];
  const buttons = keyed(
    picker,
    (chain) => chain,
    (chain) => chainButton(app, chain),
  );
  const rows = keyed(
    list,
    (trace) => trace.key,
    (trace) => traceRow(app, trace),
  );
  const plane = planeView(app, false);
  const empty = h("p.empty");
  const el = h("div.stack", {}, picker, empty, h("div.split", {}, plane.el, list));
  function update({ traces = [], settings, plane: pair }) {
    show(empty, !traces.length);
    setText(
      empty,
      settings.has_chains
        ? "No draws yet."
        : "This method runs no chains. Diagnostics shows how it fared.",
    );
    buttons(traces.length ? [...Array(settings.chains).keys()] : []);
    rows(traces);
    plane.update(pair);
  }
  return { el, update };
}
