// Two models against each other: draws, divergences and the path of a move, over the density.

import { chainColour, scale, surface } from "./canvas.js";
import { field, h, setAttribute, setOptions, show } from "./dom.js";

function densitySheet({ cells, size }, colour) {
  const image = new ImageData(size, size);
  cells.forEach((level, i) => (image.data[4 * i + 3] = 255 * level));
  const sheet = new OffscreenCanvas(size, size);
  const ink = sheet.getContext("2d");
  ink.putImageData(image, 0, 0);
  Object.assign(ink, { globalCompositeOperation: "source-in", fillStyle: colour });
  ink.fillRect(0, 0, size, size);
  return sheet;
}

function paintDensity(pen, density, x, y) {
  const { box } = density;
  const sheet = (density[pen.theme.muted] ??= densitySheet(density, pen.theme.muted));
  pen.context.globalAlpha = 0.5;
  pen.context.drawImage(sheet, x(box[0]), y(box[3]), x(box[1]) - x(box[0]), y(box[2]) - y(box[3]));
}

function paintDraws(pen, app, plane, x, y) {
  const length = plane.x.length / plane.chains;
  for (let i = 0; i < plane.x.length; i++) {
    const chain = Math.floor(i / length);
    if (app.view.chain != null && app.view.chain !== chain) continue;
    pen.box(x(plane.x[i]) - 1.5, y(plane.y[i]) - 1.5, 3, 3, chainColour(pen.theme, chain), 0.6);
  }
  plane.diverged[0].forEach((at, i) =>
    pen.cross(x(at), y(plane.diverged[1][i]), 3.5, pen.theme.bad),
  );
}

function paintMoves(pen, moves, x, y) {
  moves.forEach((move, age) => {
    const alpha = age ? 0.5 * 0.85 ** age : 1;
    const colour = move.accepted ? pen.theme.accent : pen.theme.evidence;
    const style = { alpha, thickness: age ? 1.5 : 2.5, dash: move.accepted ? [] : [5, 4] };
    pen.path(
      move.x.length,
      (i) => x(move.x[i]),
      (i) => y(move.y[i]),
      colour,
      style,
    );
    if (age) return pen.dot(x(move.to[0]), y(move.to[1]), 2.5, pen.theme.accent, alpha);
    move.x.forEach((at, i) => pen.dot(x(at), y(move.y[i]), 3, colour));
    if (!move.accepted) pen.cross(x(move.x.at(-1)), y(move.y.at(-1)), 5, colour);
    pen.dot(x(move.to[0]), y(move.to[1]), 6.5, pen.theme.card);
    pen.dot(x(move.to[0]), y(move.to[1]), 5, pen.theme.text);
  });
}

export function planeView(app, withMoves) {
  const plot = surface(app, "plane", (pen, plane) => {
    const { size } = pen.theme;
    const box = withMoves ? plane.reach : plane.box;
    const x = scale(box[0], box[1], 4.2 * size, pen.width - 4);
    const y = scale(box[2], box[3], pen.height - size - 8, 4);
    pen.leftAxis(y, x.start, x.end);
    pen.bottomAxis(x, y.start);
    pen.inside(x, y, () => {
      if (app.state.density) paintDensity(pen, app.state.density, x, y);
      if (withMoves) paintMoves(pen, plane.moves, x, y);
      else paintDraws(pen, app, plane, x, y);
    });
  });
  const choose = () => app.send("plane", { x: across.value, y: up.value });
  const [across, up] = [h("select", { onchange: choose }), h("select", { onchange: choose })];
  const diverged = h("span.diverged", {}, "✕ divergence");
  const controls = h("div.row", {}, field("Across", across), field("Up", up), diverged);
  const el = h("section.card.plane-card", {}, controls, plot.el);
  function update(plane) {
    show(el, plane);
    if (!plane) return;
    setOptions(across, plane.options, plane.keys[0]);
    setOptions(up, plane.options, plane.keys[1]);
    show(diverged, !withMoves && plane.diverged[0].length);
    setAttribute(plot.el, "aria-label", "The draws of two models against each other");
    plot.update(plane);
  }
  return { el, update };
}
