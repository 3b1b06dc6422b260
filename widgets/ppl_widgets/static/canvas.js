// Canvases that follow the theme, the zoom and their own size.

import { h } from "./dom.js";
import { ticks } from "./format.js";

const INKS = [
  "text",
  "muted",
  "line",
  "shade",
  "accent",
  "evidence",
  "prior",
  "before",
  "bad",
  "card",
];

/** The colours and the font of the style sheet, as they are now. */
export function readTheme(root) {
  const style = getComputedStyle(root);
  const read = (name) => style.getPropertyValue(`--pw-${name}`).trim();
  const size = 0.82 * parseFloat(style.fontSize);
  return {
    ...Object.fromEntries(INKS.map((name) => [name, read(name)])),
    chains: [0, 1, 2, 3, 4, 5, 6, 7].map((i) => read(`chain-${i}`)),
    size,
    font: `${size}px ${style.fontFamily}`,
  };
}

export function scale(from, to, start, end) {
  const slope = (end - start) / (to - from || 1);
  const map = (x) => start + (x - from) * slope;
  return Object.assign(map, { from, to, start, end, invert: (p) => from + (p - start) / slope });
}

/** A canvas that calls `paint(pen, data)` with new data, and again whenever it is resized. */
export function surface(app, look, paint) {
  const el = h(`canvas.${look}`, { role: "img" });
  const context = el.getContext("2d");
  let [width, height, data, drawn] = [0, 0, null, null];
  function draw() {
    if (!width || !data || !app.theme) return;
    const ratio = window.devicePixelRatio;
    const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
    if (el.width !== across || el.height !== down) [el.width, el.height] = [across, down];
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    context.clearRect(0, 0, width, height);
    context.font = app.theme.font;
    context.lineJoin = "bevel";
    paint(makePen(context, width, height, app.theme), data);
    drawn = app.look;
  }
  new ResizeObserver(([entry]) => {
    ({ width, height } = entry.contentRect);
    draw();
  }).observe(el);
  function update(next) {
    if (next === data && drawn === app.look) return;
    data = next;
    draw();
  }
  return { el, draw, update };
}

function makePen(context, width, height, theme) {
  const pen = {
    context,
    width,
    height,
    theme,
    box(x, y, across, down, colour, alpha = 1) {
      Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
      context.fillRect(x, y, across, down);
    },
    /** A line through `length` points, broken where one is missing. */
    path(length, x, y, colour, { thickness = 1, alpha = 1, dash = [] } = {}) {
      context.beginPath();
      for (let i = 0, joined = false; i < length; i++) {
        const down = y(i);
        if (Number.isFinite(down)) context[joined ? "lineTo" : "moveTo"](x(i), down);
        joined = Number.isFinite(down);
      }
      Object.assign(context, { strokeStyle: colour, lineWidth: thickness, globalAlpha: alpha });
      context.setLineDash(dash);
      context.stroke();
    },
    line(x0, y0, x1, y1, colour, style) {
      pen.path(
        2,
        (i) => (i ? x1 : x0),
        (i) => (i ? y1 : y0),
        colour,
        style,
      );
    },
    dot(x, y, radius, colour, alpha = 1) {
      Object.assign(context, { fillStyle: colour, globalAlpha: alpha });
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    },
    cross(x, y, radius, colour) {
      pen.line(x - radius, y - radius, x + radius, y + radius, colour, { thickness: 2 });
      pen.line(x - radius, y + radius, x + radius, y - radius, colour, { thickness: 2 });
    },
    /** Text that stays inside the canvas, and is cut short to fit `room`. */
    text(words, x, y, { align = 0, colour = theme.muted, room = width } = {}) {
      while (words.length > 1 && context.measureText(words).width > room)
        words = `${words.slice(0, -2)}…`;
      const across = context.measureText(words).width;
      Object.assign(context, { fillStyle: colour, globalAlpha: 1, textBaseline: "middle" });
      const left = Math.max(0, Math.min(x - align * across, width - across));
      context.fillText(words, left, Math.max(theme.size / 2, Math.min(y, height - theme.size / 2)));
    },
    bottomAxis(x, y) {
      pen.line(x.start, y + 0.5, x.end, y + 0.5, theme.line);
      for (const [at, label] of ticks(x.from, x.to, (x.end - x.start) / (5.5 * theme.size))) {
        pen.line(x(at), y, x(at), y + 4, theme.line);
        pen.text(label, x(at), y + 6 + theme.size / 2, { align: 0.5 });
      }
    },
    leftAxis(y, left, right) {
      for (const [at, label] of ticks(y.from, y.to, (y.start - y.end) / (2.6 * theme.size))) {
        pen.box(left, Math.round(y(at)), right - left, 1, theme.line, 0.5);
        pen.text(label, left - 5, y(at), { align: 1 });
      }
    },
    inside(x, y, paint) {
      context.save();
      context.beginPath();
      context.rect(x.start, y.end - 2, x.end - x.start, y.start - y.end + 4);
      context.clip();
      paint();
      context.restore();
    },
  };
  return pen;
}

export function chainColour(theme, chain) {
  return theme.chains[chain % theme.chains.length];
}
