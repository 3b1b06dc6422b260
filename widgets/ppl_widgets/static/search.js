// The search box that picks models by name.

import { h, keyed, setAttribute, show } from "./dom.js";

export function search(app) {
  let [matches, active, sent, entered] = [[], 0, 0, false];
  function pick(match) {
    if (match) app.send("select", { model: match.id });
    input.value = "";
    app.set({});
  }
  function onkeydown(event) {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") pick(null);
    else if (event.key === "Enter") entered = true;
    else if (move) active = (active + move + matches.length) % matches.length || 0;
    else return;
    event.preventDefault();
    app.set({});
  }
  const input = h("input", {
    type: "search",
    placeholder: "Find a model",
    "aria-label": "Find a model",
    role: "combobox",
    onkeydown,
    oninput: () => ([active, sent] = [0, app.send("search", { text: input.value })]),
    onblur: () => pick(null),
  });
  const list = h("div.matches", { role: "listbox" });
  const none = h("div.matches", {}, h("div.hint", {}, "No model has such a name."));
  const options = keyed(
    list,
    (match) => match.id,
    (match) => {
      const onpointerdown = (event) => {
        event.preventDefault();
        pick(match);
      };
      const el = h("div", { role: "option", onpointerdown }, match.name);
      return {
        el,
        update: () => setAttribute(el, "aria-selected", matches[active]?.id === match.id),
      };
    },
  );
  const el = h("div.search", {}, input, list, none);
  function update(state) {
    show(el, state.catalogue.total > 4);
    matches = input.value ? (state.matches ?? []) : [];
    if (entered && app.answered(sent)) {
      entered = false;
      pick(matches[active]);
    }
    show(list, matches.length);
    show(none, input.value && !matches.length && app.answered(sent));
    setAttribute(input, "aria-expanded", matches.length > 0);
    options(matches);
  }
  return { el, update };
}
