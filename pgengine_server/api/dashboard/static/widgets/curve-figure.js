// One metric of some groups of runs, as plotly's traces: a line for a single run, and a band for several.

import { number } from "../lib/format.js";
import { band, smooth } from "../lib/series.js";
import { color, plain } from "./chart.js";

const MOST_MARKERS = 15;

/** Seconds since the job started. @param {Point} point @param {Job} job */
export const elapsed = (point, job) => (Date.parse(point.time) - Date.parse(job.started_at ?? job.created_at)) / 1000;

/** @param {Group[]} groups @param {Point[]} points @param {CurveOptions} options @returns {Figure} */
export function curveFigure(groups, points, { x, smoothing, from, to }) {
  const byJob = Map.groupBy(points, (point) => point.job_id);
  const traces = groups.flatMap(({ label, jobs }, index) => {
    const runs = jobs.flatMap((job) => {
      const own = byJob.get(job.id);
      if (!own) return [];
      return {
        x: own.map((point) => (x === "time" ? elapsed(point, job) : point.step)),
        y: own.map((point) => point.value),
      };
    });
    if (!runs.length) return [];
    return (runs.length > 1 ? bandTraces : lineTraces)(runs, plain(label), color(index), smoothing);
  });
  const range = x === "step" && from != null && to != null ? [from, to] : undefined;
  return {
    traces,
    x: x === "time" ? { ticksuffix: " s", hoverformat: ",.1f" } : { range, hoverformat: ",d", exponentformat: "SI" },
    layout: { hovermode: "x unified", hoverdistance: -1 },
    note: byJob.size === 1 && groups.length === 1 ? number(points.at(-1)?.value) : "",
  };
}

/** @param {Series} series @param {string} name @param {string} tint */
function line(series, name, tint) {
  return {
    ...series,
    name,
    mode: series.x.length > MOST_MARKERS ? "lines" : "lines+markers",
    line: { color: tint, width: 1.8 },
    marker: { size: 5 },
    hovertemplate: "%{y:,.4~g}",
  };
}

/** @param {Series[]} runs @param {string} name @param {string} tint @param {number} smoothing @returns {object[]} */
function lineTraces([run], name, tint, smoothing) {
  const raw = { ...run, mode: "lines", line: { color: tint, width: 1 }, opacity: 0.25, hoverinfo: "skip" };
  return [...(smoothing ? [raw] : []), line({ x: run.x, y: smooth(run.y, smoothing) }, name, tint)];
}

/** @param {Series[]} runs @param {string} name @param {string} tint @param {number} smoothing @returns {object[]} */
function bandTraces(runs, name, tint, smoothing) {
  const { x, mean, low, high, count } = band(runs.map((run) => ({ x: run.x, y: smooth(run.y, smoothing) })));
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  return [
    { ...edge, y: low },
    { ...edge, y: high, fill: "tonexty", fillcolor: `${tint}2b` },
    { ...line({ x, y: mean }, name, tint), customdata: count, hovertemplate: "%{y:,.4~g} (mean of %{customdata})" },
  ];
}
