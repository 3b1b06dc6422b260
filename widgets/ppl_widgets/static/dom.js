// Building and updating elements. Text only ever enters the page as text nodes.

const SVG = "http://www.w3.org/2000/svg";

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(key, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

/** An element from "tag.class.class", its attributes and listeners, and its children. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.map((name) => `pw-${name}`).join(" ");
  return fill(node, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

export function setText(node, text) {
  const words = text ?? "";
  if (node.textContent === words) return;
  // Keeping the text node spares the notebook from matching its style rules again.
  if (words && node.firstChild) node.firstChild.data = words;
  else node.textContent = words;
}

export function setAttribute(node, name, value) {
  if (value == null) node.removeAttribute(name);
  else if (node.getAttribute(name) !== String(value)) node.setAttribute(name, value);
}

export function show(node, visible) {
  if (node.hidden === Boolean(visible)) node.hidden = !visible;
}

/** Sets a control's value, unless the user is in the middle of changing it. */
export function setValue(control, value) {
  if (!control.matches(":active, input[type=number]:focus")) control.value = value ?? "";
}

export function setOptions(select, options, value) {
  const signature = JSON.stringify(options);
  if (select.signature !== signature) {
    select.signature = signature;
    select.replaceChildren(...options.map(([key, label]) => h("option", { value: key }, label)));
  }
  if (select.value !== String(value)) select.value = value;
}

/** Keeps one component in `parent` for each item, so that focus and clicks survive a frame. */
export function keyed(parent, keyOf, make) {
  let parts = new Map();
  return (items) => {
    const next = new Map(items.map((item) => [keyOf(item), parts.get(keyOf(item)) ?? make(item)]));
    for (const [key, part] of parts) if (!next.has(key)) part.el.remove();
    [...next.values()].forEach((part, i) => {
      if (parent.children[i] !== part.el) parent.insertBefore(part.el, parent.children[i] ?? null);
    });
    parts = next;
    for (const item of items) parts.get(keyOf(item)).update(item);
  };
}

const ICONS = {
  run: "M5 3l8 5-8 5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  step: "M3.5 3.5l6 4.5-6 4.5zM12.5 3.5v9",
  reset: "M3 8a5 5 0 1 0 1.7-3.8M3 2.5v3h3",
  undo: "M6 3L3 6l3 3M3 6h6.5a3.5 3.5 0 0 1 0 7H7",
  redo: "M10 3l3 3-3 3M13 6H6.5a3.5 3.5 0 0 0 0 7H9",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  settings: "M2.5 5h5M11 5h2.5M2.5 11H5M8.5 11h5M9.2 3v4M6.8 9v4",
  good: "M3.5 8.5l3 3 6-7",
  bad: "M8 3.5v5.5M8 12.2v.1",
  wait: "M4 8h.1M8 8h.1M12 8h.1",
};

export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", class: "pw-icon", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] }));
}

export function iconButton(name, label, onclick) {
  return h(
    "button.quiet",
    { type: "button", title: label, "aria-label": label, onclick },
    icon(name),
  );
}

export function button(label, onclick, look = "button") {
  return h(`button.${look}`, { type: "button", onclick }, label);
}

/** A row of buttons, of which one is pressed. */
export function choice(label, options, onchoose) {
  const buttons = options.map(([key, text, title]) =>
    h("button", { type: "button", title, onclick: () => onchoose(key) }, text),
  );
  return {
    el: h("div.choice", { role: "group", "aria-label": label }, buttons),
    update: (key) =>
      buttons.forEach((b, i) => setAttribute(b, "aria-pressed", options[i][0] === key)),
  };
}

export function field(label, ...controls) {
  return h("label.field", {}, h("span", {}, label), controls);
}
