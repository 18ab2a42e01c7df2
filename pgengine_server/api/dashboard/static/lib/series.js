// Arithmetic on curves.

/** An exponential moving average, corrected for its start at zero. Gaps stay gaps. @param {Series["y"]} values @param {number} weight */
export function smooth(values, weight) {
  let mean = 0;
  let total = 0;
  return values.map((value) => {
    if (value == null) return null;
    total = weight * total + 1;
    mean += (value - mean) / total; // in this form, a constant stays exactly constant
    return mean;
  });
}

/** A curve's values at rising places, by straight lines between its points; null outside it. @param {Series} series @param {number[]} places */
export function resample({ x, y }, places) {
  let at = 0;
  return places.map((place) => {
    while (at < x.length && x[at] < place) at++;
    if (x[at] === place) return y[at];
    const [before, after] = [y[at - 1], y[at]];
    if (before == null || after == null) return null;
    return before + ((after - before) * (place - x[at - 1])) / (x[at] - x[at - 1]);
  });
}

/** The mean and extremes of several runs, at each place over the runs that have got that far. @param {Series[]} runs */
export function band(runs) {
  const longest = runs.reduce((best, run) => ((run.x.at(-1) ?? 0) > (best.x.at(-1) ?? 0) ? run : best));
  const resampled = runs.map((run) => resample(run, longest.x));
  const rows = longest.x
    .map((x, index) => ({ x, values: resampled.map((run) => run[index]).filter((value) => value != null) }))
    .filter(({ values }) => values.length);
  return {
    x: rows.map(({ x }) => x),
    mean: rows.map(({ values }) => values.reduce((mean, value, index) => mean + (value - mean) / (index + 1))),
    low: rows.map(({ values }) => Math.min(...values)),
    high: rows.map(({ values }) => Math.max(...values)),
    count: rows.map(({ values }) => values.length),
  };
}
