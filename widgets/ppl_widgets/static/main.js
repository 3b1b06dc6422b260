// A view of a workbench: it sends commands, keeps the newest snapshot, and draws it.

import { beliefsPanel } from "./beliefs.js";
import { readTheme } from "./canvas.js";
import { chainsPanel } from "./chains.js";
import { diagnosticsPanel } from "./diagnostics.js";
import { h, setAttribute, show } from "./dom.js";
import { evidencePanel } from "./evidence.js";
import { graphPanel } from "./graph.js";
import { search } from "./search.js";
import { stepPanel } from "./step.js";
import { toolbar, verdict } from "./toolbar.js";

const PANELS = {
  beliefs: ["Beliefs", beliefsPanel],
  chains: ["Chains", chainsPanel],
  diagnostics: ["Diagnostics", diagnosticsPanel],
  graph: ["Graph", graphPanel],
  step: ["Step", stepPanel],
};

/** Puts the buffers of a message back where `{ $: index }` stands for them. */
function unpack(value, buffers) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map((item) => unpack(item, buffers));
  if ("$" in value) {
    const { buffer, byteOffset, byteLength } = buffers[value.$];
    return new (value.wide ? Float64Array : Float32Array)(
      buffer.slice(byteOffset, byteOffset + byteLength),
    );
  }
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, unpack(item, buffers)]),
  );
}

function tabs(app) {
  const keys = Object.keys(PANELS);
  const buttons = keys.map((key) =>
    h("button", { type: "button", role: "tab", onclick: () => app.open(key) }, PANELS[key][0]),
  );
  function onkeydown(event) {
    const move = { ArrowRight: 1, ArrowLeft: keys.length - 1 }[event.key];
    if (!move) return;
    const next = (keys.indexOf(app.view.panel) + move) % keys.length;
    app.open(keys[next]);
    buttons[next].focus();
  }
  const finder = search(app);
  const panels = keys.map((key) => PANELS[key][1](app));
  const strip = h("div.tabs", {}, h("div", { role: "tablist", onkeydown }, buttons), finder.el);
  const el = h(
    "div.main",
    {},
    strip,
    h(
      "div.panel",
      { role: "tabpanel" },
      panels.map((panel) => panel.el),
    ),
  );
  function update(state) {
    finder.update(state);
    keys.forEach((key, i) => {
      const open = key === app.view.panel;
      setAttribute(buttons[i], "aria-selected", open);
      setAttribute(buttons[i], "tabindex", open ? 0 : -1);
      show(panels[i].el, open);
      if (open) panels[i].update(state);
    });
  }
  return { el, update };
}

/** The parts of a view and their elements: the whole workbench, or one panel alone. */
function layout(app, alone) {
  if (alone === "toolbar") return [[toolbar(app), verdict(app)]];
  if (alone === "evidence") return [[evidencePanel(app)]];
  if (alone) {
    const panel = PANELS[alone][1](app);
    return [[panel], [h("div.panel", {}, panel.el)]];
  }
  const parts = [toolbar(app), verdict(app), tabs(app), evidencePanel(app)];
  return [parts, [parts[0].el, parts[1].el, h("div.body", {}, parts[2].el, parts[3].el)]];
}

function render({ model, el }) {
  const alone = model.get("only");
  // Keys pressed here are the workbench's, and not the notebook's shortcuts.
  const root = h("div.root", {
    "data-lm-suppress-shortcuts": true,
    onkeydown: (event) => event.stopPropagation(),
  });
  let [serial, waiting, received, busyUntil, later] = [0, false, 0, 0, null];
  const app = {
    id: Math.random().toString(36).slice(2),
    state: {},
    view: { panel: alone || "beliefs", mode: "observe", chain: null, fit: null },
    look: 0, // rises when canvases must be painted again with the same data
    send(command, args = {}) {
      model.send({ command, args, view: app.id, serial: ++serial });
      return serial;
    },
    answered: (sent) => (app.state.answered?.[app.id] ?? 0) >= sent,
    compose() {},
    set(changes) {
      Object.assign(app.view, changes);
      app.look++;
      schedule();
    },
    open(panel) {
      app.set({ panel });
      beat();
    },
  };
  const [parts, elements = parts.map((part) => part.el)] = layout(app, alone);

  function paint() {
    waiting = false;
    const began = performance.now();
    setTimeout(() => (busyUntil = 1.5 * performance.now() - 0.5 * began)); // once the browser has painted
    const { status } = app.state;
    if (!status || !root.isConnected) return;
    if (!root.firstChild) root.append(...elements, ...parts.flatMap((part) => part.drawer ?? []));
    if (!app.theme?.size) app.theme = readTheme(root);
    if (app.view.chain >= app.state.settings.chains) app.view.chain = null;
    setAttribute(root, "data-stale", status.stale || null);
    setAttribute(root, "data-running", status.running);
    setAttribute(root, "data-epoch", status.epoch);
    for (const part of parts) part.update(app.state);
    root.dispatchEvent(new CustomEvent("pw-paint", { bubbles: true, detail: app }));
  }
  function schedule() {
    if (!waiting) requestAnimationFrame(paint);
    waiting = true;
  }
  function receive(message, buffers) {
    if (!app.state.status && !message.whole) return; // it was meant for an older view
    Object.assign(app.state, unpack(message.sections, buffers));
    received = message.frame;
    // More draws may wait, so that a slow page keeps some time for the user. News may not.
    const { status } = app.state;
    const isNews =
      "answered" in message.sections ||
      root.dataset.stale ||
      root.dataset.epoch !== `${status.epoch}`;
    const rest = isNews ? 0 : Math.min(busyUntil - performance.now(), 200);
    clearTimeout(later);
    if (rest > 0) later = setTimeout(schedule, rest);
    else schedule();
  }
  /** Says that this view is alive, what it shows and how far it has read; with no state, hello. */
  function beat() {
    const theme = root.isConnected ? readTheme(root) : app.theme;
    if (JSON.stringify(theme) !== JSON.stringify(app.theme)) restyle();
    if (document.hidden && app.state.status) return;
    model.send({
      command: "beat",
      view: app.id,
      panel: app.view.panel,
      received,
      hello: !app.state.status,
    });
  }
  function restyle() {
    app.theme = null;
    app.set({});
  }

  el.append(root);
  model.on("msg:custom", receive);
  const heart = setInterval(beat, 1000);
  const themes = new MutationObserver(restyle);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
  const sizes = new ResizeObserver(schedule);
  sizes.observe(root);
  beat();
  return () => {
    clearInterval(heart);
    themes.disconnect();
    sizes.disconnect();
    model.off("msg:custom", receive);
  };
}

export default { render };
