// The model's graph. Python places the nodes, in units of the font size; each shows its belief.

import { bars } from "./bars.js";
import { headline } from "./beliefs.js";
import { choice, h, keyed, setAttribute, setText, show, svg } from "./dom.js";
import { histogram } from "./numbers.js";

const boxStyle = ({ x, y, width, height }) =>
  `left:${x}em;top:${y}em;width:${width}em;height:${height}em`;

function graphNode(app, first) {
  const body = { bars, histogram }[first.kind]?.(app, first.id);
  const onclick = () => app.send("select", { model: first.id });
  const name = h(
    "button.node-name",
    { type: "button", title: first.name, disabled: first.id == null, onclick },
    first.label,
  );
  const note = h("div.note");
  const el = h("div.node", { "data-name": first.name }, name, body?.el, note);
  let selected = false;
  function update(node) {
    const belief = app.state.nodes?.[node.id];
    setAttribute(el, "style", boxStyle(node));
    setAttribute(el, "data-mark", node.mark);
    if (belief?.kind === node.kind) body?.update(belief);
    setText(note, node.kind === "bars" ? "" : node.note || (belief ? headline(belief) : ""));
    const now = node.id != null && node.id === app.state.catalogue.selected;
    setAttribute(el, "data-selected", now || null);
    if (now && !selected) requestAnimationFrame(() => reveal(el));
    selected = now;
  }
  return { el, update };
}

/** Scrolls the graph, and never the notebook, until a node is in sight. */
function reveal(node) {
  const frame = node.closest(".pw-graph");
  if (!frame) return;
  const [inner, outer] = [node.getBoundingClientRect(), frame.getBoundingClientRect()];
  const shift = (from, to) =>
    inner[from] >= outer[from] && inner[to] <= outer[to]
      ? 0
      : (inner[from] + inner[to] - outer[from] - outer[to]) / 2;
  frame.scrollBy(shift("left", "right"), shift("top", "bottom"));
}

function edgeShape({ points, directed, ends }) {
  const [[x0, y0], [x1, y1]] = [points[0], points.at(-1)];
  const el = Object.assign(svg("g"), { ends });
  if (!directed) {
    const dip = Math.max(y0, y1) + 1.2 + 0.02 * Math.abs(x1 - x0);
    el.append(
      svg("path", { class: "pw-tie", d: `M${x0} ${y0}C${x0} ${dip} ${x1} ${dip} ${x1} ${y1}` }),
    );
    return el;
  }
  const base = y1 - 0.55 * (Math.sign(y1 - y0) || 1);
  const curves = [...points.slice(1, -1), [x1, base]].map(([x, y], i) => {
    const [fromX, fromY] = points[i];
    return `C${fromX} ${(fromY + y) / 2} ${x} ${(fromY + y) / 2} ${x} ${y}`;
  });
  el.append(
    svg("path", { d: `M${x0} ${y0}${curves.join("")}` }),
    svg("path", { class: "pw-head", d: `M${x1} ${y1}L${x1 - 0.3} ${base}H${x1 + 0.3}z` }),
  );
  return el;
}

export function graphPanel(app) {
  const [edges, groups, layer, note] = [
    svg("svg", { class: "pw-edges" }),
    h("div"),
    h("div"),
    h("span.hint"),
  ];
  const sheet = h("div.sheet", {}, groups, edges, layer);
  const frame = h("div.graph", {}, sheet);
  const nodes = keyed(
    layer,
    (node) => `${node.name} ${node.kind}`,
    (node) => graphNode(app, node),
  );
  const zoom = choice(
    "Zoom",
    [
      [true, "Fit"],
      [false, "Full size"],
    ],
    (fit) => app.set({ fit }),
  );
  let [drawn, room] = [null, 0];
  new ResizeObserver(([entry]) => {
    room = entry.contentRect.width;
    app.set({});
  }).observe(frame);
  function outline(graph) {
    Object.assign(sheet.style, { width: `${graph.width}em`, height: `${graph.height}em` });
    edges.setAttribute("viewBox", `0 0 ${graph.width} ${graph.height}`);
    edges.replaceChildren(...graph.edges.map(edgeShape));
    groups.replaceChildren(
      ...graph.groups.map((g) => h("div.group", { style: boxStyle(g) }, h("span", {}, g.label))),
    );
  }
  function update({ graph, catalogue }) {
    if (!graph) return;
    graph.signature ??= JSON.stringify([graph.width, graph.height, graph.edges, graph.groups]);
    if (graph.signature !== drawn) outline(graph);
    drawn = graph.signature;
    const full = app.theme.size * 1.1;
    const most = Math.max(full, Math.min(1.2 * full, (36 * full) / graph.height));
    const fitted = Math.min(most, (room - 2) / graph.width);
    const fit = app.view.fit ?? fitted > 0.7 * full;
    sheet.style.fontSize = `${fit ? fitted : full}px`;
    show(zoom.el, fitted < full);
    zoom.update(fit);
    setText(note, graph.note);
    nodes(graph.nodes);
    const chosen = graph.nodes.find(
      (node) => node.id != null && node.id === catalogue.selected,
    )?.key;
    for (const edge of edges.children)
      setAttribute(edge, "data-selected", edge.ends.includes(chosen) || null);
  }
  return { el: h("div.stack", {}, frame, h("div.row.apart", {}, note, zoom.el)), update };
}
