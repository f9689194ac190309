// A sweep's curves. Each has its own marker and dash as well as its own colour.

import { amount } from "../format.js";
import { chart, hoverText, plain } from "./chart.js";

const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross", "star", "triangle-down"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const CURVE_COLOURS = 6;

/** `curves` are `{ name, points: [{ x, y, joined, hollow, remark }] }`. `steps` are all x values, in order. */
export function curvesChart(curves, { name: axisName, steps, numeric }, { label, unit }) {
  const place = (step) => (numeric ? Number(step) : steps.indexOf(step));
  const values = curves.flatMap((curve) => curve.points.map((point) => point.y));
  const logarithmic = isWide(values);
  const scale = [unit, logarithmic && "log scale"].filter(Boolean).join(", ");
  const trace = ({ name, points }, number, colour) => {
    // Plotly breaks a line at a null.
    const column = (of) => points.flatMap((p, index) => (index && !p.joined ? [null, of(p)] : [of(p)]));
    return {
      name: plain(name),
      mode: "lines+markers",
      x: column((p) => place(p.x)),
      y: column((p) => p.y),
      line: {
        color: colour(`curve-${number % CURVE_COLOURS}`),
        width: 2,
        dash: DASHES[number % DASHES.length],
      },
      marker: {
        symbol: column((p) => SYMBOLS[number % SYMBOLS.length] + (p.hollow ? "-open" : "")),
        size: 8,
      },
      hoverinfo: "text",
      hovertext: column((p) => hoverText(name, `${axisName}=${p.x}: ${amount(p.y, unit)}`, p.remark)),
    };
  };
  return chart(
    `${label} by ${axisName}. The table below has the figures.`,
    (colour) => ({
      data: curves.map((curve, number) => trace(curve, number, colour)),
      layout: {
        showlegend: curves.length > 1,
        xaxis: {
          title: plain(axisName),
          type: numeric && isWide(steps.map(Number)) ? "log" : "linear",
          tickvals: steps.map(place),
          ticktext: steps.map(plain),
        },
        yaxis: {
          title: plain(`${label}${scale && ` (${scale})`}`),
          tickformat: ",~g",
          ...(logarithmic ? { type: "log", dtick: "D2" } : { rangemode: "tozero" }),
        },
      },
    }),
    "tall",
  );
}

/** Whether a linear axis would crush the smaller values together. */
export function isWide(values) {
  return Math.min(...values) > 0 && Math.max(...values) / Math.min(...values) >= 16;
}
