// A series' trend: the chart of one metric, its quality beneath it, and the same points as a table and as SQL.

import { trendChart } from "../charts/trend.js";
import { valueRange } from "../charts/value-range.js";
import { command } from "../data.js";
import { h } from "../dom.js";
import { amount, count, day, dayAndTime, figure, isoTime } from "../format.js";
import { pointsOf } from "../unpack.js";
import { badge, statusBadge } from "./badges.js";
import { disclosure, menu, paged, segments } from "./controls.js";
import { card, copyable, emptyState, note } from "./layout.js";
import { periodOf, spanSegments, zoomControls, zoomTo } from "./period.js";
import { table } from "./table.js";

const SCALES = [
  ["", "Linear"],
  ["log", "Log"],
];
const FITS = [
  ["", "Without spikes"],
  ["all", "With spikes"],
];
const LISTED_MEASUREMENTS = 60;
const LISTED_METRICS = 4;

export function trendCard(series, details, focus, query, redraw) {
  const { metrics, points: everyPoint } = details;
  const lead = focus ?? series.findings.find((finding) => finding.state === "open" && finding.before != null);
  const named = (name) => metrics.find((one) => one.name === name);
  const metric = named(query.metric) ?? named(lead?.metric) ?? metrics[0];
  const period = periodOf(query, everyPoint);
  const hasLogScale = (one) => one.values.every((value) => value == null || value > 0);
  const [main, beside] = [metric, companionOf(metric, metrics)].filter(Boolean).map((one) => ({
    ...{ metric: one, period, focus, builds: details.builds, findings: series.findings },
    points: pointsOf(details, one).filter((point) => period.includes(point.at)),
    logarithmic: one === metric && hasLogScale(one) && query.scale === "log",
    withSpikes: query.fit === "all",
    onZoom: (start, end) => redraw(zoomTo(period, start, end)),
  }));
  const options = metrics.map(({ name, label }) => [name, label]);
  return card(
    "Trend",
    h(
      "div",
      { class: "toolbar compact" },
      menu("Metric", "metric", options, metric.name, redraw),
      spanSegments(period, redraw),
      hasLogScale(metric) && segments("Scale", "scale", SCALES, main.logarithmic ? "log" : "", redraw),
      [main, beside].some(hasSpikes) && segments("Fit", "fit", FITS, main.withSpikes ? "all" : "", redraw),
    ),
    main.points.length ? trendChart(main) : emptyState("Nothing was measured in this period"),
    beside?.points.length > 0 && trendChart(beside, { isSecond: true }),
    zoomControls(period, focus?.since, redraw),
    note(
      h("span", { class: "for-mouse" }, "Drag to zoom, and double-click to go back. "),
      "Times are UTC.",
      leftOff(details, metric),
    ),
    disclosure("Table of measurements", "table", query, measurementsTable(details, main, query, redraw)),
    disclosure("SQL behind this chart", "sql", query, [
      copyable(trendSql(series, metric, period)),
      note(
        "Run it with ",
        h("code", {}, command("sql")),
        ", or in any DuckDB client that opens warehouse.duckdb read-only.",
      ),
    ]),
  );
}

/** Speed is bought with quality, so each is shown with the other. */
function companionOf(metric, metrics) {
  const other = metric.is_quality ? metrics[0] : metrics.find((one) => one.is_quality);
  return other !== metric && other;
}

function hasSpikes(trend) {
  const valued = trend?.points.filter((point) => point.value != null) ?? [];
  const { clamp } = valued.length > 0 && valueRange(valued, trend.metric, { logarithmic: trend.logarithmic });
  return valued.some(({ value }) => clamp(value) !== value);
}

function leftOff({ points, left_off: older }, { is_cut, oldest }) {
  if (!is_cut && !older) return null;
  const what = is_cut ? "This metric's values" : `The ${count(older, "measurement")}`;
  return ` ${what} before ${day(points.at(is_cut ? -oldest : 0).at)} are left off; the SQL gives them all.`;
}

function measurementsTable({ metrics }, { metric, points }, query, redraw) {
  const [rows, more] = paged(points.toReversed(), query, redraw, LISTED_MEASUREMENTS);
  const figures = (one) => ({
    label: one.label,
    numeric: true,
    cell: (point) => amount(one.values[point.row], one.unit),
  });
  const columns = [
    { label: "Measured", cell: (point) => dayAndTime(point.at) },
    {
      label: "Status",
      cell: (point) => [pointBadge(point), point.reason && h("p", { class: "reason" }, point.reason)],
    },
    figures(metric),
    metric.has_interval && {
      label: "95% interval",
      numeric: true,
      cell: ({ low, high }) => (low == null ? "–" : `${figure(low)} to ${amount(high, metric.unit)}`),
    },
    ...metrics
      .filter((one) => one !== metric)
      .slice(0, LISTED_METRICS - 1)
      .map(figures),
  ];
  return [table("Measurements", columns.filter(Boolean), rows), more];
}

function pointBadge(point) {
  const marks = [point.imported && "imported", point.mark].filter(Boolean);
  const text = [point.status, ...marks].join(", ");
  return point.status === "ok" && marks.length > 0 ? badge("quiet", text) : statusBadge(point, text);
}

function trendSql({ workload, target, agent }, { name, unit, has_interval }, { from, until }) {
  const literal = (text) => `'${text.replaceAll("'", "''")}'`;
  const moment = (seconds) => literal(isoTime(seconds).replace("T", " "));
  const period = [
    from != null && `measured_at >= ${moment(from)}`,
    until != null && `measured_at < ${moment(until)}`,
  ];
  const conditions = [
    `workload = ${literal(workload)} AND target = ${literal(target)} AND agent = ${literal(agent)}`,
    "(value IS NOT NULL OR status NOT IN ('ok', 'unvalidated'))",
    ...period.filter(Boolean),
  ];
  return [
    `SELECT measured_at, status, value${has_interval ? ", low, high" : ""}, runtime_version, model_sha256, ad_hoc, excluded`,
    "FROM measurements LEFT JOIN (",
    `  SELECT measurement_id, value, low, high FROM metrics WHERE metric = ${literal(name)} AND unit = ${literal(unit)}`,
    ") USING (measurement_id)",
    `WHERE ${conditions.join("\n  AND ")}`,
    "ORDER BY measured_at",
  ].join("\n");
}
