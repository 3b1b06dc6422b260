// One move of the first chain at a time: what was proposed, the ratio and the outcome.

import { button, h, icon, setText, show } from "./dom.js";
import { percent } from "./format.js";
import { planeView } from "./plane.js";

function stage(title, ...content) {
  return h("li", {}, h("b", {}, title), content);
}

function lines(rows, more, look = "table.facts") {
  const cells = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((text) => h("td", {}, text)),
    ),
  );
  return [h(look, {}, h("tbody", {}, cells)), more ? h("p.hint", {}, `and ${more} more`) : null];
}

function story(move) {
  const factors = move.factors.map(([what, value], i) => [what, `${i ? "× " : ""}${value}`]);
  const chance = move.chance == null ? "" : `The chance of accepting was ${percent(move.chance)}.`;
  return [
    stage("Propose", h("p", {}, move.proposal)),
    move.passed.length > 0 && stage("Pass conditions down", ...lines(move.passed)),
    move.updates.length > 0 && stage("Update", ...lines(move.updates, move.more)),
    move.ratio != null &&
      stage(
        "Weigh",
        ...lines(factors, 0, "table.facts.factors"),
        h("div.ratio", {}, h("span", {}, "Acceptance ratio"), h("b", {}, move.ratio)),
      ),
    stage(
      "Decide",
      h("p", {}, h("span.outcome", { "data-accepted": move.accepted }, move.outcome), chance),
    ),
  ].filter(Boolean);
}

export function stepPanel(app) {
  const next = button([icon("step"), "Next move"], () => app.send("explain"), "primary");
  const skip = button("Skip the sure ones", () => app.send("explain", { risky: true }));
  skip.title = "Go on to the next move whose ratio is under 1";
  const switcher = button("Switch to the paper's MH", () =>
    app.send("configure", { method: "mh" }),
  );
  const [words, stages, past] = [h("span.hint"), h("ol.stages"), h("span.past")];
  const plane = planeView(app, true);
  const el = h(
    "div.stack",
    {},
    h("div.row", {}, next, skip, switcher, past, words),
    h("div.split", {}, plane.el, stages),
  );
  let drawn = null;
  function update({ step, plane: pair }) {
    if (!step) return;
    show(next, step.possible);
    show(skip, step.possible && !step.paths);
    show(switcher, !step.possible);
    setText(words, step.text);
    plane.update(step.paths ? pair : null);
    if (step === drawn) return;
    drawn = step;
    stages.replaceChildren(...(step.move ? story(step.move) : []));
    const mark = (accepted) =>
      h("i", { "data-accepted": accepted, title: accepted ? "accepted" : "rejected" });
    past.replaceChildren(...step.outcomes.map(mark));
  }
  return { el, update };
}
