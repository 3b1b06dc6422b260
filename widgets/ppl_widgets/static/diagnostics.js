// R-hat, ESS and MCSE; the progress of methods that have no chains; ArviZ's plots; the plan.

import { scale, surface } from "./canvas.js";
import { h, keyed, setAttribute, setText, show } from "./dom.js";
import { count, number } from "./format.js";

const COLUMNS = [
  ["mean", "Mean", number, "The posterior mean"],
  ["sd", "SD", number, "The posterior standard deviation"],
  [
    "mcse",
    "MC error",
    (x) => number(x, 2),
    "How far the mean may be from the truth, for want of draws",
  ],
  ["r_hat", "R-hat", (x) => x?.toFixed(3) ?? "–", "Near 1 when the chains agree with each other"],
  ["ess", "ESS", count, "How many independent draws these are worth"],
  ["ess_bulk", "Bulk ESS", count, "How many independent draws these are worth, for the centre"],
  ["ess_tail", "Tail ESS", count, "How many independent draws these are worth, for the tails"],
];

function tableRow(first) {
  const cells = COLUMNS.map(() => h("td"));
  const note = h("span.note");
  const el = h("tr", {}, h("th", { scope: "row" }, first.name, note), cells);
  function update(row) {
    setText(note, row.note);
    COLUMNS.forEach(([key, , format], i) => {
      show(cells[i], row.columns.includes(key));
      setText(cells[i], format(row[key]));
      setAttribute(cells[i], "data-poor", row.poor.includes(key) || null);
    });
  }
  return { el, update };
}

function paintCurve(pen, curve) {
  const { size, accent } = pen.theme;
  const x = scale(
    0,
    Math.max(curve.values.length * curve.stride + 1, 12),
    4.8 * size,
    pen.width - 6,
  );
  const y = scale(curve.low, curve.high, pen.height - size - 8, 6);
  pen.leftAxis(y, x.start, x.end);
  pen.bottomAxis(x, y.start);
  const [across, up] = [(i) => x(1 + i * curve.stride), (i) => y(curve.values[i])];
  pen.inside(x, y, () => pen.path(curve.values.length, across, up, accent, { thickness: 2 }));
  if (curve.values.length < 60)
    curve.values.forEach((_, i) => pen.dot(across(i), up(i), 3, accent));
}

function plotButton(app, [kind, label]) {
  const onclick = () => app.send("plot", { kind: app.state.plot?.kind === kind ? null : kind });
  const el = h("button.chip", { type: "button", onclick }, label);
  return { el, update: () => setAttribute(el, "aria-pressed", app.state.plot?.kind === kind) };
}

function plotView(app) {
  const [picker, image, words] = [h("div.row"), h("img.plot"), h("p.hint")];
  const buttons = keyed(
    picker,
    ([kind]) => kind,
    (option) => plotButton(app, option),
  );
  let png = null;
  function update({ plot, plots = [] }) {
    buttons(plots);
    setText(words, plot?.text);
    show(image, plot?.png);
    if (!plot?.png || plot.png === png) return;
    png = plot.png;
    image.alt = plot.text;
    image.src = `data:image/png;base64,${png}`;
  }
  return { el: h("div.stack", {}, picker, words, image), update };
}

function planRow(step) {
  const words = step.method
    ? [h("b", {}, step.method), ` on ${step.part} (${step.engine} engine): ${step.reason}`]
    : step;
  return { el: h("li", {}, words), update() {} };
}

export function diagnosticsPanel(app) {
  const [body, steps, title] = [h("tbody"), h("ul.plan"), h("b.name")];
  const heads = COLUMNS.map(([, label, , help]) => h("th", { scope: "col", title: help }, label));
  const table = h(
    "div.scroll",
    {},
    h("table.table", {}, h("thead", {}, h("tr", {}, h("th", {}, "Model"), heads)), body),
  );
  const rows = keyed(body, (row) => row.name, tableRow);
  const plan = keyed(steps, (step) => JSON.stringify(step), planRow);
  const curve = surface(app, "curve", paintCurve);
  const progress = h("section.card", {}, h("header", {}, title), curve.el);
  const [plots, waiting] = [plotView(app), h("p.empty", {}, "The figures are on their way.")];
  function update(state) {
    const found = state.diagnostics ?? { rows: [], plan: [], notes: [] };
    show(table, found.rows.length);
    show(waiting, !state.diagnostics);
    const columns = COLUMNS.map(([key]) => key).filter((key) =>
      found.rows.some((row) => key in row),
    );
    heads.forEach((head, i) => show(head, columns.includes(COLUMNS[i][0])));
    rows(found.rows.map((row) => ({ ...row, columns })));
    plan([...found.plan, ...found.notes]);
    show(progress, found.curve);
    setText(title, found.curve?.name);
    if (found.curve) curve.update(found.curve);
    plots.update(state);
  }
  return { el: h("div.stack", {}, waiting, table, progress, plots.el, steps), update };
}
