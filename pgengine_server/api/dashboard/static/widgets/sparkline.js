// A curve at a glance, with no chart library.

import { svg } from "../lib/dom.js";

const [WIDTH, HEIGHT, MARGIN] = [110, 28, 2];

/** @param {Sparkline | undefined} curve */
export function sparkline(curve) {
  const points = curve?.values.flatMap((value, index) => (value == null ? [] : [[curve.steps[index], value]])) ?? [];
  if (!curve || points.length < 2) return null;
  const [x, y] = [WIDTH, HEIGHT].map((length, axis) => {
    const values = points.map((point) => point[axis]);
    const [low, high] = [Math.min(...values), Math.max(...values)];
    return values.map((value) => MARGIN + (length - 2 * MARGIN) * (high > low ? (value - low) / (high - low) : 0.5));
  });
  const line = x.map((across, index) => `${across.toFixed(1)},${(HEIGHT - y[index]).toFixed(1)}`).join(" ");
  return svg(
    "svg",
    { class: "sparkline", width: WIDTH, height: HEIGHT, role: "img" },
    svg("title", {}, curve.name),
    svg("polygon", { points: `${MARGIN},${HEIGHT} ${line} ${WIDTH - MARGIN},${HEIGHT}` }),
    svg("polyline", { points: line }),
  );
}
