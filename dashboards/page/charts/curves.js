// A sweep's curves. Each has its own marker and dash as well as its own colour.

import { amount, figure } from "../format.js";
import { chart, hoverText, plain } from "./chart.js";

const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "star", "triangle-down"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const CURVE_COLOURS = 6;

/** `curves` are `{ name, points: [{ x, y }] }`, and `steps` are all of the x values, in order. */
export function curvesChart(curves, steps, axisName, { label, unit }) {
  const numeric =
    steps.every((step) => step.trim() && Number.isFinite(Number(step))) && axisName !== "version";
  const place = (step) => (numeric ? Number(step) : steps.indexOf(step));
  const values = curves.flatMap((curve) => curve.points.map((point) => point.y));
  const logarithmic = isWide(values);
  return chart(
    `${label} by ${axisName}. The table below has the figures.`,
    (colour) => ({
      data: curves.map(({ name, points }, number) => ({
        name: plain(name),
        mode: "lines+markers",
        x: points.map((p) => place(p.x)),
        y: points.map((p) => p.y),
        line: {
          color: colour(`curve-${number % CURVE_COLOURS}`),
          width: 2,
          dash: DASHES[number % DASHES.length],
        },
        marker: { symbol: SYMBOLS[number % SYMBOLS.length], size: 8 },
        hoverinfo: "text",
        hovertext: points.map((point) => hoverText(name, `${axisName}=${point.x}: ${amount(point.y, unit)}`)),
      })),
      layout: {
        showlegend: curves.length > 1,
        xaxis: {
          title: plain(axisName),
          type: numeric && isWide(steps.map(Number)) ? "log" : "linear",
          tickvals: steps.map(place),
          ticktext: steps.map(plain),
        },
        yaxis: {
          title: `${label} (${unit}${logarithmic ? ", log scale" : ""})`,
          tickformat: ",~g",
          ...(logarithmic ? { type: "log", dtick: "D2" } : { rangemode: "tozero" }),
        },
      },
    }),
    "tall",
  );
}

/** The points that a metric's value was read from, such as latency against load. */
export function readingCurve({ x_label: xLabel, y_label: yLabel, points, limit }) {
  const known = points.filter((point) => point.every(Number.isFinite)).sort(([a], [b]) => a - b);
  const [x, y] = [0, 1].map((axis) => known.map((point) => point[axis]));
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
    ].filter(Boolean),
    layout: {
      showlegend: limit != null,
      xaxis: { title: plain(xLabel) },
      yaxis: { title: plain(yLabel), tickformat: ",~g", ...(isWide(y) ? { type: "log", dtick: "D2" } : {}) },
    },
  }));
}

/** Whether a linear axis would crush the smaller values together. */
function isWide(values) {
  return Math.min(...values) > 0 && Math.max(...values) / Math.min(...values) >= 16;
}
