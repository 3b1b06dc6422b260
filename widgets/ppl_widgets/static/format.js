// Numbers as people read them.

export function number(x, digits = 3) {
  if (x == null || Number.isNaN(x)) return "–";
  const size = Math.abs(x);
  const plain = size === 0 || (size >= 1e-4 && size < 1e7);
  const text = !plain
    ? x.toExponential(digits - 1).replace(/\.?0+e/, "e")
    : size >= 10 ** digits
      ? count(x)
      : String(Number(x.toPrecision(digits)));
  return text.replace(/^-/, "−");
}

export function count(x) {
  return x == null ? "–" : Math.round(x).toLocaleString("en-US");
}

export function percent(p) {
  if (p == null) return "–";
  if (p > 0 && p < 0.0005) return "<0.1%";
  if (p < 1 - 1e-12 && p > 0.9995) return ">99.9%";
  return p === 0 || p > 0.9995 ? `${Math.round(100 * p)}%` : `${(100 * p).toFixed(1)}%`;
}

/** `x` with as many decimals as tell apart points that lie `step` from each other. */
export function toStep(x, step) {
  if (!(step > 0)) return number(x, 4);
  const digits = Math.floor(Math.log10(Math.abs(x) || step)) - Math.floor(Math.log10(step)) + 1;
  return Math.abs(x) < step / 2 ? "0" : number(x, Math.min(Math.max(digits, 1), 12));
}

/** About `wanted` round numbers between two bounds, each with its label. */
export function ticks(low, high, wanted) {
  const rough = (high - low) / Math.max(wanted, 1);
  if (!(rough > 0) || !Number.isFinite(rough)) return [];
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((m) => m * unit >= rough * 0.75);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, i) => [(first + i) * step, toStep((first + i) * step, step)]);
}
