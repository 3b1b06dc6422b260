// The controls of the run, and the verdict on it.

import {
  button,
  field,
  h,
  icon,
  iconButton,
  keyed,
  setAttribute,
  setOptions,
  setText,
  setValue,
  show,
} from "./dom.js";
import { slider } from "./evidence.js";
import { count, number } from "./format.js";

function wholeNumber(app, key, min, max) {
  const onchange = () => el.reportValidity() && app.send("configure", { [key]: Number(el.value) });
  const el = h("input", { type: "number", required: true, min, max, onchange });
  return el;
}

/** The step size of Metropolis and HMC, on a logarithmic slider. */
function stepSize(app) {
  const choose = (power) =>
    app.send("configure", { step_size: Number((10 ** power).toPrecision(2)) });
  const range = slider(app, "Step size", choose);
  Object.assign(range.el, { min: -4, max: 2, step: 0.1 });
  const value = h("output");
  const tune = button("Tune it", () => app.send("configure", { step_size: null }), "link");
  const el = h("div.row", {}, field("Step size", range.el, value), tune);
  function update({ step_size: size, takes_step_size: wanted }) {
    show(el, wanted);
    show(tune, size != null);
    range.update(Math.log10(size ?? 0.1));
    setText(value, size == null ? "tuned" : number(size));
  }
  return { el, update };
}

export function toolbar(app) {
  const toggle = button(
    [],
    () => app.send(app.state.status.running ? "pause" : "start"),
    "primary",
  );
  const step = iconButton("step", "One draw", () => app.send("step"));
  const reset = iconButton("reset", "Start again", () => app.send("reset"));
  const method = h("select", {
    "aria-label": "Method",
    onchange: () => app.send("configure", { method: method.value }),
  });
  const speed = slider(app, "Speed", (i) =>
    app.send("pace", { speed: app.state.settings.speeds[i] }),
  );
  const [pace, size] = [h("output"), stepSize(app)];
  const [chains, seed] = [
    wholeNumber(app, "chains", 1, 16),
    wholeNumber(app, "seed", 0, 2 ** 32 - 1),
  ];
  const [paced, counted] = [field("Speed", speed.el, pace), field("Chains", chains)];
  const extra = h("div.row.extra", { hidden: true }, counted, field("Seed", seed));
  const more = iconButton("settings", "Chains and seed", () => {
    show(extra, extra.hidden);
    setAttribute(more, "aria-expanded", !extra.hidden);
  });
  const el = h(
    "div.toolbar",
    {},
    h("div.row.tight", {}, toggle, step, reset),
    paced,
    field("Method", method),
    size.el,
    extra,
    more,
  );
  let [running, drawn] = [null, null];
  function update({ status, settings }) {
    if (running !== status.running) {
      running = status.running;
      toggle.replaceChildren(icon(running ? "pause" : "run"), running ? "Pause" : "Run");
    }
    Object.assign(speed.el, { min: 0, max: settings.speeds.length - 1 });
    speed.update(settings.speeds.indexOf(settings.speed));
    size.update(settings);
    if (settings === drawn) return;
    drawn = settings;
    setText(pace, settings.speed == null ? "full" : `${count(settings.speed)}/s`);
    setOptions(method, settings.methods, settings.method);
    setValue(chains, settings.chains);
    setValue(seed, settings.seed);
    show(paced, settings.has_chains);
    show(counted, settings.has_chains);
    step.disabled = !settings.has_chains;
  }
  return { el, update };
}

function remedy(app, { label, command, args }) {
  return { el: button(label, () => app.send(command, args)), update() {} };
}

function figures({ draws, stride, rate, acceptance, running }) {
  const parts = [
    draws ? `${count(draws)} draws${stride > 1 ? `, 1 in ${stride} kept` : ""}` : null,
    running && rate ? `${count(rate)} a second` : null,
    acceptance == null
      ? null
      : `${(100 * acceptance).toFixed(acceptance < 0.05 ? 1 : 0)}% accepted`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function verdict(app) {
  const [badge, title, detail, numbers] = [
    h("span.badge"),
    h("b.title", { role: "status" }),
    h("span.detail"),
    h("span.figures"),
  ];
  const [conflict, actions] = [h("span.conflict"), h("span.row")];
  const facts = keyed(
    conflict,
    (text) => text,
    (text) => ({ el: h("span.fact", {}, text), update() {} }),
  );
  const remedies = keyed(
    actions,
    (item) => JSON.stringify(item),
    (item) => remedy(app, item),
  );
  const el = h(
    "div.verdict",
    {},
    badge,
    h("span.words", {}, title, detail, conflict),
    actions,
    numbers,
  );
  function update({ status }) {
    if (el.dataset.level !== status.level)
      badge.replaceChildren(icon(status.level === "error" ? "bad" : status.level));
    setAttribute(el, "data-level", status.level);
    setText(title, status.title);
    setText(detail, status.detail);
    setAttribute(detail, "title", status.detail);
    setText(numbers, figures(status));
    facts(status.conflict);
    remedies(status.remedies);
  }
  return { el, update };
}
