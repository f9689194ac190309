// The histogram of one measurement's timed runs.

import { amount, count } from "../format.js";
import { chart, hoverText } from "./chart.js";

/** `counts` are the runs in equal bins from `low_ms` to `high_ms`. */
export function distributionChart(
  { counts, low_ms: low, high_ms: high },
  { median_ms: median, p95_ms: p95 },
) {
  const width = (high - low) / counts.length;
  const lines = [
    ["median", median, "right"],
    ["p95", p95, "left"],
  ].filter(([, ms]) => ms >= low && ms <= high);
  return chart(
    `Timed runs from ${amount(low)} to ${amount(high)}, with a median of ${amount(median)}.`,
    (colour) => ({
      data: [
        {
          type: "bar",
          y: counts,
          x: counts.map((_, bin) => low + (bin + 0.5) * width),
          width: width * 0.88,
          marker: { color: colour("accent"), line: { width: 0 } },
          hoverinfo: "text",
          hovertext: counts.map((runs, bin) =>
            hoverText(`${count(runs, "run")} near ${amount(low + (bin + 0.5) * width)}`),
          ),
        },
      ],
      layout: {
        showlegend: false,
        xaxis: {
          title: "Latency (ms)",
          range: [low - width, high + width],
          showgrid: false,
          tickformat: "~g",
        },
        yaxis: { title: "Runs" },
        shapes: lines.map(([, x]) => ({
          type: "line",
          x0: x,
          x1: x,
          yref: "paper",
          y0: 0,
          y1: 1,
          line: { color: colour("text"), width: 1, dash: "dash" },
        })),
        annotations: lines.map(([text, x, xanchor]) => ({
          text,
          x,
          xanchor,
          yref: "paper",
          y: 1,
          yanchor: "bottom",
          showarrow: false,
          font: { color: colour("text") },
        })),
      },
    }),
  );
}
