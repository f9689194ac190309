// One metric of a series over time, with its spread, its failures, and what changed.

import { isTimed } from "../data.js";
import { DAY_SECONDS, amount, dayAndTime, isoTime, sizeOf, words } from "../format.js";
import { findingTone } from "../parts/badges.js";
import { chart, hoverText, plain } from "./chart.js";

// The least span of the axis, as a share of the level, so that a quiet series looks quiet.
const LEAST_SPAN = 0.1;
// A line across a longer silence would pass for a slow drift. A monthly suite stays joined up.
const SILENCE_DAYS = 45;

export function trendChart({ points, metric, builds, findings, focus, logarithmic }) {
  const { name, key, label, unit, better } = metric;
  const regular = points.filter((point) => !point.mark);
  const inView = (moment) => moment >= points[0].at && moment <= points.at(-1).at;
  const ofMetric = findings.filter((finding) => finding.metric === name && finding.state !== "dismissed");
  const marked = ofMetric.filter((finding) => finding.kind !== "over_budget" && inView(finding.since));
  const budget = ofMetric.find(
    (finding) => finding.kind === "over_budget" && finding.state !== "recovered",
  )?.before;
  const changes = builds.filter((build) => build.changes.length && inView(build.at));
  return chart(
    `${label} over time${unit ? `, in ${unit}` : ""}. The table of measurements below has the figures.`,
    (colour) => ({
      data: [
        ...(key === "median_ms" ? spreadTraces(regular, colour) : []),
        lineTrace(regular, metric, colour),
        budgetTrace(budget ? [points[0], points.at(-1)] : [], budget, colour),
        asideTrace(
          points.filter((point) => point.mark && point[key] != null),
          metric,
          colour,
        ),
        findingsTrace(marked, regular, metric, focus, colour),
        buildsTrace(changes, colour),
        failuresTrace(
          points.filter((point) => !isTimed(point.status)),
          colour,
        ),
      ].filter((trace) => trace.x.length),
      layout: {
        showlegend: true,
        xaxis: { type: "date", showgrid: false, anchor: "free", position: 0, ...loneDay(points) },
        yaxis: {
          title: plain(`${label}${unit ? ` (${unit})` : ""}, ${better} is better`),
          domain: [0.07, 0.93],
          ...valueAxis([budget, ...points.map((point) => point[key])], logarithmic),
        },
        // The lanes for builds, above the line, and failures, below it.
        yaxis2: { range: [0, 1], visible: false, fixedrange: true, domain: [0.95, 1] },
        yaxis3: { range: [0, 1], visible: false, fixedrange: true, domain: [0, 0.06] },
        shapes: changes.map((build) => ({
          type: "line",
          x0: isoTime(build.at),
          x1: isoTime(build.at),
          yref: "paper",
          y0: 0,
          y1: 0.96,
          layer: "below",
          line: { color: colour("faint"), width: 1, dash: "dot" },
        })),
      },
    }),
    "tall",
  );
}

function loneDay(points) {
  const [first, last] = [points[0].at, points.at(-1).at];
  return first === last
    ? {
        range: [isoTime(first - 2 * DAY_SECONDS), isoTime(first + 2 * DAY_SECONDS)],
        tickformat: "%e %b",
        dtick: DAY_SECONDS * 1000,
      }
    : {};
}

function valueAxis(figures, logarithmic) {
  const values = figures.filter((value) => value != null).sort((a, b) => a - b);
  if (!values.length) return { showticklabels: false, showgrid: false };
  if (values[0] <= 0) return { zeroline: true, tickformat: ",~g" };
  if (logarithmic) return { type: "log", tickformat: ",~g" };
  const [low, middle, high] = [values[0], values[values.length >> 1], values.at(-1)];
  // One noisy night's interval may run off the chart, rather than flatten the line.
  const room = Math.max((high - low) / 2, 2 * LEAST_SPAN * middle);
  const autorangeoptions = {
    include: [middle * (1 - LEAST_SPAN / 2), middle * (1 + LEAST_SPAN / 2)],
    clipmin: Math.max(low - room, 0),
    clipmax: high + room,
  };
  return { autorangeoptions, tickformat: ",~g" };
}

function describePoint(point, { key, unit }) {
  const spread = key === "median_ms" && point.median_low_ms;
  return hoverText(
    dayAndTime(point.at),
    `${amount(point[key], unit)}${point.mark ? ` (${point.mark})` : ""}`,
    spread && `95% interval ${amount(point.median_low_ms)} to ${amount(point.median_high_ms)}`,
  );
}

function trace(name, items, momentOf, valueOf, rest) {
  return {
    name,
    x: items.map((item) => isoTime(momentOf(item))),
    y: items.map(valueOf),
    mode: "markers",
    hoverinfo: "text",
    ...rest,
  };
}

/** The points, with those of `fill(before, after)` put into each long silence. */
function acrossSilences(points, fill) {
  return points.flatMap((point, number) => {
    const before = points[number - 1];
    const isLong = before && point.at - before.at > SILENCE_DAYS * DAY_SECONDS;
    return isLong ? [...fill(before, point), point] : [point];
  });
}

function spreadTraces(points, colour) {
  if (!points.some((point) => point.median_low_ms)) return [];
  const timed = points.filter((point) => point.median_ms);
  if (timed.length === 1) {
    // A band needs two nights to have any width.
    const ends = [timed[0].median_low_ms, timed[0].median_high_ms];
    const style = {
      mode: "lines",
      hoverinfo: "skip",
      legendrank: 2,
      line: { color: colour("band"), width: 14 },
    };
    return [
      trace(
        "95% interval",
        ends,
        () => timed[0].at,
        (ms) => ms,
        style,
      ),
    ];
  }
  // Plotly fills across a gap, so the band is pinched to nothing there.
  const banded = acrossSilences(timed, (...ends) => ends.map(({ at, median_ms }) => ({ at, median_ms })));
  const edge = (key, rest) =>
    trace(
      "95% interval",
      banded,
      (p) => p.at,
      (p) => p[key] ?? p.median_ms,
      { mode: "lines", line: { width: 0 }, hoverinfo: "skip", legendgroup: "spread", legendrank: 2, ...rest },
    );
  return [
    edge("median_low_ms", { showlegend: false }),
    edge("median_high_ms", { fill: "tonexty", fillcolor: colour("band") }),
  ];
}

function lineTrace(measured, metric, colour) {
  // A failed night is a gap in the line. One that measured other metrics only is not.
  const own = measured.filter((point) => point[metric.key] != null || !isTimed(point.status));
  const points = acrossSilences(own, ({ at }) => [{ at: at + 1 }]);
  return trace(
    plain(metric.label),
    points,
    (p) => p.at,
    (p) => p[metric.key] ?? null,
    {
      mode: "lines+markers",
      legendrank: 1,
      line: { color: colour("accent"), width: 1.6 },
      marker: { color: colour("accent"), size: points.length > 120 ? 2.5 : 6, line: { width: 0 } },
      hovertext: points.map((point) => describePoint(point, metric)),
    },
  );
}

function budgetTrace(ends, budgetMs, colour) {
  return trace(
    `Budget, ${amount(budgetMs)}`,
    ends,
    (point) => point.at,
    () => budgetMs,
    {
      mode: "lines",
      hoverinfo: "skip",
      line: { color: colour("bad"), width: 1.2, dash: "dash" },
    },
  );
}

function asideTrace(points, metric, colour) {
  return trace(
    "Ad hoc or excluded",
    points,
    (p) => p.at,
    (p) => p[metric.key] ?? null,
    {
      marker: { symbol: "circle-open", size: 7, color: colour("muted") },
      hovertext: points.map((point) => describePoint(point, metric)),
    },
  );
}

function findingsTrace(findings, points, { key }, focus, colour) {
  const level = (finding) => points.find((point) => point.at >= finding.since && point[key] != null)?.[key];
  const rose = (finding) => finding.after > finding.before;
  const labelled = (finding) => finding === focus || finding.state === "open" || findings.length <= 6;
  const tones = findings.map((finding) => colour(findingTone(finding)));
  return trace("Finding", findings, (f) => f.since, level, {
    mode: "markers+text",
    cliponaxis: false,
    // Clear of the line that leads up to the change.
    textposition: findings.map((finding) => (rose(finding) ? "top left" : "bottom left")),
    textfont: { color: tones, weight: 600 },
    text: findings.map((finding) => (labelled(finding) ? plain(sizeOf(finding)) : "")),
    marker: {
      symbol: findings.map((finding) => (rose(finding) ? "triangle-up" : "triangle-down")),
      size: findings.map((finding) => (finding === focus ? 17 : 13)),
      color: tones,
      opacity: 1,
      line: { color: colour("surface"), width: 1 },
    },
    hovertext: findings.map((finding) => hoverText(`${words(finding.state)}: ${finding.sentence}`)),
  });
}

function buildsTrace(builds, colour) {
  return trace(
    "New build",
    builds,
    (build) => build.at,
    () => 0.5,
    {
      yaxis: "y2",
      mode: builds.length <= 8 ? "markers+text" : "markers",
      cliponaxis: false,
      textposition: "top center",
      text: builds.map((build) => plain(build.label)),
      marker: { symbol: "diamond", size: 9, color: colour("muted") },
      hovertext: builds.map((build) => hoverText(dayAndTime(build.at), ...build.changes)),
    },
  );
}

function failuresTrace(points, colour) {
  return trace(
    "Not timed",
    points,
    (point) => point.at,
    () => 0.5,
    {
      yaxis: "y3",
      cliponaxis: false,
      marker: { symbol: "x", size: 9, color: colour("bad") },
      hovertext: points.map((point) => hoverText(`${dayAndTime(point.at)}: ${point.status}`, point.reason)),
    },
  );
}
