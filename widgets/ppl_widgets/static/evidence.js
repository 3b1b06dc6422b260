// The side panel: knobs, the evidence in force, typed evidence, undo and "copy as code".

import {
  button,
  choice,
  h,
  iconButton,
  keyed,
  setAttribute,
  setText,
  setValue,
  show,
} from "./dom.js";
import { count, number } from "./format.js";

/** A slider that reports as it moves, and ignores the echoes of its own earlier reports. */
export function slider(app, label, report) {
  let [sent, gesture] = [0, 0];
  const el = h("input", {
    type: "range",
    "aria-label": label,
    oninput: () => (sent = report(Number(el.value), `${app.id} ${gesture}`)),
    onchange: () => gesture++,
  });
  function update(value) {
    if (app.answered(sent)) setValue(el, value);
    el.style.setProperty("--filled", `${(100 * (el.value - el.min)) / (el.max - el.min)}%`);
  }
  return { el, update };
}

function knobRow(app, first) {
  const turn = (value, gesture) => app.send("turn", { knob: first.id, value, gesture });
  const range = slider(app, first.name, turn);
  Object.assign(range.el, { min: first.low, max: first.high, step: first.step });
  const value = h("output");
  const el = h("div.knob", {}, h("span.name", { title: first.name }, first.name), value, range.el);
  function update(knob) {
    range.update(knob.value);
    setText(value, number(knob.value, 4));
  }
  return { el, update };
}

function evidenceRow(app, first) {
  const onchange = () => app.send("switch", { evidence: first.id, enabled: toggle.checked });
  const toggle = h("input.switch", { type: "checkbox", role: "switch", onchange });
  const [text, origin] = [h("span.fact"), h("span.hint")];
  const remove = iconButton("close", "Remove", () => app.send("remove", { evidence: first.id }));
  const el = h("li", {}, h("label", {}, toggle, h("span", {}, text, origin)), remove);
  let drawn = null;
  function update(item) {
    if (item === drawn) return;
    drawn = item;
    toggle.checked = item.enabled;
    setText(text, item.text);
    setText(origin, item.origin.replaceAll("`", ""));
    setAttribute(origin, "title", item.origin);
    show(remove, !item.origin);
    setAttribute(el, "data-off", !item.enabled || null);
    setAttribute(el, "data-conflict", item.conflict || null);
  }
  return { el, update };
}

function composer(app) {
  let sent = null;
  const kind = h(
    "select",
    { "aria-label": "Kind of evidence", onchange: () => app.set({}) },
    h("option", { value: "condition" }, "Condition"),
    h("option", { value: "constraint" }, "Constraint"),
  );
  const input = h("input.expression", {
    type: "text",
    "aria-label": "Expression",
    spellcheck: "false",
    autocomplete: "off",
  });
  const submit = () =>
    input.value.trim() && (sent = app.send("type", { kind: kind.value, text: input.value }));
  const [words, help] = [h("span"), h("p.hint")];
  const mend = button("", () => {
    input.value = app.state.mistake.fix;
    submit();
  });
  const dismiss = iconButton("close", "Dismiss", () => {
    input.value = "";
    app.send("dismiss");
  });
  const mistake = h("div.mistake", { role: "alert" }, h("div.stack", {}, words, mend), dismiss);
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  const add = h("button.button", { type: "submit" }, "Add");
  const el = h("form.composer", { onsubmit }, help, input, h("div.row", {}, kind, add), mistake);
  app.compose = (text) => {
    [kind.value, input.value] = ["condition", text];
    input.focus();
  };
  function update(state) {
    setAttribute(input, "placeholder", state.catalogue.examples[kind.value]);
    setText(
      help,
      kind.value === "condition" ? "Type what must be true:" : "Type a weight for each state:",
    );
    show(mistake, state.mistake);
    setText(words, state.mistake?.text);
    show(mend, state.mistake?.fix);
    setText(mend, `Use ${state.mistake?.fix}`);
    if (sent == null || !app.answered(sent)) return;
    if (!state.mistake) input.value = "";
    sent = null;
  }
  return { el, update };
}

function codeView(app) {
  let sent = null;
  const text = h("textarea.code", {
    readonly: true,
    "aria-label": "Python code",
    wrap: "off",
    rows: 12,
  });
  const said = h("span.hint");
  const box = h(
    "div.stack.drawer",
    { hidden: true },
    text,
    h(
      "div.row.apart",
      {},
      said,
      button("Close", () => show(box, false)),
    ),
  );
  const open = button("Copy as code", () => (sent = app.send("code")));
  async function update({ code }) {
    if (sent == null || !app.answered(sent)) return;
    sent = null;
    text.value = code;
    show(box, true);
    box.scrollIntoView({ block: "nearest" });
    try {
      await navigator.clipboard.writeText(code);
      setText(said, "Copied to the clipboard.");
    } catch {
      text.select();
      setText(said, "Press Ctrl+C to copy.");
    }
  }
  return { open, box, update };
}

const MODES = [
  [
    "observe",
    "Observe",
    "A click says that the value was seen, which is news about its causes too",
  ],
  ["intervene", "Intervene", "A click sets the value by force, which changes only its effects"],
];

/** The evidence of the notebook's cells, folded away where there is much of it. */
function cellEvidence(app) {
  const [summary, list, more] = [h("summary"), h("ul.evidence"), h("p.hint")];
  const rows = keyed(
    list,
    (item) => item.id,
    (item) => evidenceRow(app, item),
  );
  const el = h("details.cells", {}, summary, list, more);
  let wanted = null;
  function update(items, unlisted) {
    const off = items.filter((item) => !item.enabled).length;
    const needed = items.length + unlisted <= 2 || items.some((item) => item.conflict);
    if (needed !== wanted) el.open = wanted = needed;
    show(el, items.length + unlisted);
    setText(summary, `${count(items.length + unlisted)} from cells${off ? `, ${off} off` : ""}`);
    setText(more, unlisted ? `and ${count(unlisted)} more: find a model to see its own` : "");
    rows(items);
  }
  return { el, update };
}

export function evidencePanel(app) {
  const [dials, list, hint, chance] = [h("div.knobs"), h("ul.evidence"), h("p.hint"), h("b")];
  const cells = cellEvidence(app);
  const knobs = keyed(
    dials,
    (knob) => knob.id,
    (knob) => knobRow(app, knob),
  );
  const items = keyed(
    list,
    (item) => item.id,
    (item) => evidenceRow(app, item),
  );
  const mode = choice("What a click does", MODES, (key) => app.set({ mode: key }));
  const undo = iconButton("undo", "Undo", () => app.send("undo"));
  const redo = iconButton("redo", "Redo", () => app.send("redo"));
  const [typed, code, measure] = [composer(app), codeView(app), h("span")];
  const probability = h("div.probability", {}, measure, chance);
  const header = h("header", {}, h("b", {}, "Evidence"), undo, redo);
  const el = h(
    "aside.side",
    {},
    header,
    dials,
    mode.el,
    hint,
    list,
    cells.el,
    probability,
    typed.el,
    code.open,
  );
  function update(state) {
    const { evidence, likelihood } = state;
    if (!evidence) return;
    knobs(evidence.knobs);
    items(evidence.items.filter((item) => !item.origin));
    cells.update(
      evidence.items.filter((item) => item.origin),
      evidence.more,
    );
    mode.update(app.view.mode);
    show(hint, !evidence.items.some((item) => !item.origin));
    const observing = app.view.mode === "observe";
    setText(
      hint,
      observing
        ? "Click a bar to observe it, or drag over a histogram."
        : "Click a bar or a histogram to force that value.",
    );
    [undo.disabled, redo.disabled] = [!evidence.undo, !evidence.redo];
    setAttribute(undo, "title", `Undo ${evidence.undo ?? ""}`);
    setAttribute(redo, "title", `Redo ${evidence.redo ?? ""}`);
    show(probability, likelihood);
    setText(measure, likelihood?.name);
    setText(chance, likelihood?.text);
    typed.update(state);
    code.update(state);
  }
  return { el, update, drawer: code.box };
}
