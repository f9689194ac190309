// A sweep's curves. Each has its own marker and dash as well as its own colour.

import { amount } from "../format.js";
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

/** Whether a linear axis would crush the smaller values together. */
function isWide(values) {
  return Math.min(...values) > 0 && Math.max(...values) / Math.min(...values) >= 16;
}
