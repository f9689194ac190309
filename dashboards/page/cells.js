// What Compare and Sweeps set side by side. A cell is a series' latest measurement, or one of its releases.

import { report } from "./data.js";
import { metricLabel } from "./format.js";
import { naturally } from "./lists.js";
import { unpack } from "./unpack.js";

/** Each cell has its `series`, and `figures`, which maps a metric to `{ value, low, high }`. */
export async function unpackCells() {
  const [packed] = await unpack("cells");
  const metrics = packed.metrics.map((metric) => ({
    ...metric,
    label: metric.key === metric.name ? metricLabel(metric) : metric.key,
  }));
  const cells = packed.cells.map(({ number, figures, quality, ...cell }) => {
    const series = report.series[number];
    const own = new Map(figures.map(([place, value, low, high]) => [metrics[place], { value, low, high }]));
    return {
      at: series.at,
      status: series.status,
      ...cell,
      series,
      figures: own,
      quality: [...own.keys()].find(({ name }) => name === quality),
    };
  });
  return {
    latency: metrics[0],
    latest: cells.filter((cell) => !cell.version),
    releases: cells.filter((cell) => cell.version),
  };
}

/** The metrics that some of these cells have, latency first. Where nothing was timed, that is latency alone. */
export function metricsIn(cells, latency) {
  const found = [...new Set(cells.flatMap((cell) => [...cell.figures.keys()]))];
  found.sort((a, b) => (b === latency) - (a === latency) || naturally(a.label, b.label));
  return found.length ? found : [latency];
}
