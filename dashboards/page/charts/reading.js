// The points that a metric's value was read from, such as latency against load.

import { amount, figure } from "../format.js";
import { chart, hoverText, plain } from "./chart.js";
import { isWide } from "./curves.js";

export function readingChart({ label, unit, curve }) {
  const { x_label: xLabel, y_label: yLabel, points, limit, value } = curve;
  const known = points.filter((point) => point.every(Number.isFinite)).sort(([a], [b]) => a - b);
  const [x, y] = [0, 1].map((axis) => known.map((point) => point[axis]));
  const readOff = limit != null && known.find(([at]) => at === value);
  return chart(`${yLabel} against ${xLabel}.`, (colour) => ({
    data: [
      {
        name: plain(yLabel),
        mode: known.length > 60 ? "lines" : "lines+markers",
        x,
        y,
        line: { color: colour("accent"), width: 2 },
        hoverinfo: "text",
        hovertext: known.map(([a, b]) => hoverText(`${xLabel}: ${figure(a)}`, `${yLabel}: ${figure(b)}`)),
      },
      limit != null && {
        name: `Limit, ${figure(limit)}`,
        mode: "lines",
        x: [x[0], x.at(-1)],
        y: [limit, limit],
        hoverinfo: "skip",
        line: { color: colour("bad"), width: 1.2, dash: "dash" },
      },
      readOff && {
        name: plain(`${label}, ${amount(value, unit)}`),
        mode: "markers",
        x: [readOff[0]],
        y: [readOff[1]],
        hoverinfo: "skip",
        marker: { symbol: "circle-open", size: 14, color: colour("text"), line: { width: 2 } },
      },
    ].filter(Boolean),
    layout: {
      showlegend: limit != null,
      xaxis: { title: plain(xLabel) },
      yaxis: { title: plain(yLabel), tickformat: ",~g", ...(isWide(y) ? { type: "log", dtick: "D2" } : {}) },
    },
  }));
}
