// One metric of a series over time, with its spread, its failures, and what changed.

import { isTimed } from "../data.js";
import { DAY_SECONDS, amount, dayAndTime, isoTime, sizeOf, words } from "../format.js";
import { findingTone } from "../parts/badges.js";
import { chart, hoverText, plain } from "./chart.js";
import { valueRange } from "./value-range.js";

// A line across a longer silence would pass for a slow drift. A monthly suite stays joined up.
const SILENCE_DAYS = 45;
const MOST_LABELS = 6;
// Two trends, one above the other, must agree on where a night is.
const AXIS_WIDTH = 64;

export function trendChart(trend, { isSecond = false } = {}) {
  const { points, metric, period, builds, focus, logarithmic, withSpikes, onZoom } = trend;
  const { label, unit, better } = metric;
  const regular = points.filter((point) => !point.mark);
  const valued = points.filter((point) => point.value != null);
  const changes = builds.filter((build) => build.changes.length && period.includes(build.at));
  const [marks, budget] = [findingMarks(trend), budgetOf(trend)];
  const leading = marks.filter(({ finding }) => finding === focus || finding.state === "open");
  const required = [budget, ...leading.map((mark) => mark.value)];
  const range = valueRange(points, metric, { required, logarithmic, withSpikes });
  const placed = marks.map((mark) => ({ ...mark, y: range.clamp(mark.value) }));
  const spikes = valued.filter(({ value }) => range.clamp(value) !== value);
  return chart(
    `${label} over time${unit ? `, in ${unit}` : ""}. The table of measurements below has the figures.`,
    (colour) => ({
      data: [
        ...spreadTraces(regular, colour),
        lineTrace(regular, metric, colour),
        budgetTrace(budget ? [points[0], points.at(-1)] : [], budget, metric, colour),
        asideTrace(
          valued.filter((point) => point.mark),
          metric,
          colour,
        ),
        spikesTrace(spikes, range, metric, colour),
        findingsTrace(placed, focus, colour),
        buildsTrace(changes, colour),
        failuresTrace(
          points.filter((point) => !isTimed(point.status)),
          colour,
        ),
      ].filter((trace) => trace.x.length),
      layout: {
        showlegend: !isSecond,
        margin: { l: AXIS_WIDTH, r: 22, t: 24, b: 8 },
        xaxis: { type: "date", showgrid: false, anchor: "free", position: 0, ...timeAxis(period) },
        yaxis: {
          title: plain(`${label}${unit ? ` (${unit})` : ""}${better ? `, ${better} is better` : ""}`),
          domain: [0.07, 0.93],
          fixedrange: true,
          ...(valued.length ? valueAxis(range, logarithmic) : { showticklabels: false, showgrid: false }),
        },
        // The lanes for builds, above the line, and failures, below it.
        yaxis2: { range: [0, 1], visible: false, fixedrange: true, domain: [0.95, 1] },
        yaxis3: { range: [0, 1], visible: false, fixedrange: true, domain: [0, 0.06] },
        shapes: changes.map((build) => buildLine(build, colour)),
        annotations: placed.map((mark) => hoverTarget(mark, trend, colour)),
      },
      listeners: {
        plotly_relayout: ({ "xaxis.range[0]": start, "xaxis.range[1]": end }) =>
          start && end && onZoom(momentOfTick(start), momentOfTick(end)),
        plotly_doubleclick: () => onZoom(period.first, period.last),
      },
    }),
    isSecond ? "" : "tall",
  );
}

/** Each finding on this metric with the point that first shows it. Changed answers concern every metric. */
function findingMarks({ findings, points, metric, period, focus }) {
  const valued = points.filter((point) => !point.mark && point.value != null);
  return findings
    .filter(
      ({ kind, metric: name }) =>
        kind === "answers_changed" || (name === metric.name && kind !== "over_budget"),
    )
    .filter((finding) => finding.state !== "dismissed" || finding === focus)
    .filter(({ since }) => period.includes(since) && since >= points[0].at - 1)
    .map((finding) => ({ finding, ...valued.find((point) => point.at >= finding.since) }))
    .filter((mark) => mark.at)
    .sort((a, b) => a.at - b.at);
}

function budgetOf({ findings, metric, focus }) {
  const counts = (finding) => finding === focus || !["recovered", "dismissed"].includes(finding.state);
  return findings.find((one) => one.kind === "over_budget" && one.metric === metric.name && counts(one))
    ?.before;
}

function timeAxis({ start, end }) {
  const room = (end - start) / 50 || 2 * DAY_SECONDS;
  const range = [isoTime(start - room), isoTime(end + room)];
  return start === end ? { range, tickformat: "%e %b", dtick: DAY_SECONDS * 1000 } : { range };
}

/** Plotly writes `2026-03-12 14:30:05.12`, without the parts that are zero. */
function momentOfTick(text) {
  const [date, time = "00:00"] = text.split(" ");
  return Date.parse(`${date}T${time.padEnd(5, ":00")}Z`) / 1000;
}

function valueAxis({ low, high }, logarithmic) {
  const [bottom, top] = logarithmic ? [low, high].map(Math.log10) : [low, high];
  const room = (top - bottom) * 0.07;
  return { type: logarithmic ? "log" : "linear", range: [bottom - room, top + room], tickformat: ",~g" };
}

function buildLine({ at }, colour) {
  const line = { color: colour("faint"), width: 1, dash: "dot" };
  return {
    type: "line",
    x0: isoTime(at),
    x1: isoTime(at),
    yref: "paper",
    y0: 0,
    y1: 0.96,
    layer: "below",
    line,
  };
}

function describePoint({ at, value, low, high, mark }, { unit }) {
  return hoverText(
    dayAndTime(at),
    `${amount(value, unit)}${mark ? ` (${mark})` : ""}`,
    low != null && `95% interval ${amount(low, unit)} to ${amount(high, unit)}`,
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
  if (!points.some((point) => point.low != null)) return [];
  const timed = points.filter((point) => point.value != null);
  if (timed.length === 1) {
    // A band needs two nights to have any width.
    const ends = [timed[0].low, timed[0].high];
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
        (end) => end,
        style,
      ),
    ];
  }
  // Plotly fills across a gap, so the band is pinched to nothing there.
  const banded = acrossSilences(timed, (...ends) => ends.map(({ at, value }) => ({ at, value })));
  const edge = (key, rest) =>
    trace(
      "95% interval",
      banded,
      (p) => p.at,
      (p) => p[key] ?? p.value,
      { mode: "lines", line: { width: 0 }, hoverinfo: "skip", legendgroup: "spread", legendrank: 2, ...rest },
    );
  return [edge("low", { showlegend: false }), edge("high", { fill: "tonexty", fillcolor: colour("band") })];
}

function lineTrace(measured, metric, colour) {
  const points = acrossSilences(measured, ({ at }) => [{ at: at + 1 }]);
  return trace(
    plain(metric.label),
    points,
    (p) => p.at,
    (p) => p.value ?? null,
    {
      mode: "lines+markers",
      legendrank: 1,
      line: { color: colour("accent"), width: 1.6 },
      marker: { color: colour("accent"), size: points.length > 120 ? 2.5 : 6, line: { width: 0 } },
      hovertext: points.map((point) => describePoint(point, metric)),
    },
  );
}

function budgetTrace(ends, budget, { unit }, colour) {
  return trace(
    `Budget, ${amount(budget, unit)}`,
    ends,
    (point) => point.at,
    () => budget,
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
    (p) => p.value ?? null,
    {
      marker: { symbol: "circle-open", size: 7, color: colour("muted") },
      hovertext: points.map((point) => describePoint(point, metric)),
    },
  );
}

/** Values beyond the axis, at its edge. */
function spikesTrace(points, { clamp }, metric, colour) {
  const isAbove = ({ value }) => value > clamp(value);
  return trace(
    "Off the scale",
    points,
    (point) => point.at,
    (point) => clamp(point.value),
    {
      mode: points.length <= MOST_LABELS ? "markers+text" : "markers",
      cliponaxis: false,
      textposition: "middle left",
      text: points.map((point) => plain(amount(point.value, metric.unit))),
      marker: {
        symbol: points.map((point) => (isAbove(point) ? "triangle-up-open" : "triangle-down-open")),
        size: 9,
        color: colour("muted"),
      },
      hovertext: points.map((point) => describePoint(point, metric)),
    },
  );
}

function findingsTrace(marks, focus, colour) {
  const findings = marks.map((mark) => mark.finding);
  const fell = (finding) => finding.after < finding.before;
  const labelled = (finding) => finding === focus || finding.state === "open" || marks.length <= MOST_LABELS;
  const isOfAnswers = (finding) => finding.kind === "answers_changed";
  const tones = findings.map((finding) => colour(findingTone(finding)));
  return trace(
    "Finding",
    marks,
    (mark) => mark.at,
    (mark) => mark.y,
    {
      mode: "markers+text",
      cliponaxis: false,
      hoverinfo: "skip",
      // Clear of the line that leads up to the change.
      textposition: findings.map((f) =>
        isOfAnswers(f) ? "top center" : fell(f) ? "bottom left" : "top left",
      ),
      textfont: { color: tones, weight: 600 },
      text: findings.map((f) => (labelled(f) ? plain(isOfAnswers(f) ? "answers" : sizeOf(f)) : "")),
      marker: {
        symbol: findings.map((f) => (isOfAnswers(f) ? "star" : fell(f) ? "triangle-down" : "triangle-up")),
        size: findings.map((finding) => (finding === focus ? 17 : 13)),
        color: tones,
        opacity: 1,
        line: { color: colour("surface"), width: 1 },
      },
    },
  );
}

/** Among overlapping markers Plotly hovers the smallest, which is some night nearby. An annotation is above them all. */
function hoverTarget({ finding, at, value, y }, { metric, logarithmic }, colour) {
  return {
    x: isoTime(at),
    y: logarithmic ? Math.log10(y) : y,
    text: " ",
    width: 14,
    height: 14,
    showarrow: false,
    xanchor: "center",
    yanchor: "middle",
    hovertext: hoverText(
      dayAndTime(at),
      amount(value, metric.unit),
      `${words(finding.state)}: ${finding.sentence}`,
    ),
    hoverlabel: { bgcolor: colour("surface"), bordercolor: colour("line"), font: { color: colour("text") } },
  };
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
