// One series' page. A finding's address opens it too, with that finding first.

import { readingCurve } from "../charts/curves.js";
import { trendChart } from "../charts/trend.js";
import { command, findSeries, isFailing, isTimed, report } from "../data.js";
import { h } from "../dom.js";
import { DAY_SECONDS, amount, count, day, dayAndTime, figure, words } from "../format.js";
import { TONE_ICONS, icon } from "../parts/badges.js";
import { liveRegion, menu, segments } from "../parts/controls.js";
import { distributionCard } from "../parts/distribution-card.js";
import { findingCard, findingsTable } from "../parts/finding-card.js";
import { breakable, card, copyable, heading, notFound, note, withCode } from "../parts/layout.js";
import { operatorsCard } from "../parts/operators.js";
import { standingBadge } from "../parts/standing.js";
import { unpackSeries } from "../unpack.js";
import { buildsCard, latestCard, measurementsTable } from "./series-records.js";

const SPANS = [
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "1 year"],
];
const SCALES = [
  ["", "Linear"],
  ["log", "Log"],
];

export function seriesView([workload, target, agent], query) {
  const series = findSeries(workload, target, agent);
  return series ? seriesPage(series, query) : notFound("series");
}

export function findingView(id, query) {
  const finding = report.findings.find((one) => one.id === id);
  if (!finding) return notFound("finding");
  if (finding.series) return seriesPage(finding.series, query, finding);
  return [
    heading(finding.workload, "This series has no measurement yet."),
    findingCard([finding], { onItsPage: true }),
  ];
}

async function seriesPage(series, query, focus) {
  const details = await unpackSeries(series);
  const leading = [
    focus,
    ...series.findings.filter((finding) => finding.state === "open" && finding !== focus),
  ].filter(Boolean);
  const others = series.findings.filter((finding) => !leading.includes(finding));
  const [trend] = liveRegion(query, (amended, redraw) => trendCard(series, details, focus, amended, redraw));
  return [
    h(
      "header",
      { class: "heading" },
      h("h1", {}, breakable(series.workload)),
      h(
        "p",
        { class: "tags muted" },
        `${series.target} · agent ${series.agent} · ${dayAndTime(series.at)}`,
        standingBadge(series),
      ),
    ),
    series.reason &&
      !leading.some((finding) => finding.sentence.includes(series.reason.slice(0, -1))) &&
      h("p", { class: `notice reason ${isFailing(series) ? "bad" : "quiet"}` }, series.reason),
    leading.map((finding) => findingCard([finding], { onItsPage: true })),
    isTimed(series.status) && tiles(series, details),
    (details.latest.warnings ?? []).map(warningNotice),
    trend,
    details.metrics.filter((metric) => metric.curve).map(curveCard),
    !series.imported &&
      details.timed &&
      h(
        "div",
        { class: "pair" },
        distributionCard(series, details),
        operatorsCard(details.profiles[leading[0]?.id] ?? details.profiles.latest),
      ),
    others.length > 0 && card("Other findings", null, findingsTable("Other findings", others)),
    buildsCard(details.builds),
    latestCard(series, details),
  ];
}

/** It stands by the figures, since it says how far to trust them. */
function warningNotice(warning) {
  return h("p", { class: "notice warn reason" }, icon(TONE_ICONS.warn), h("span", {}, withCode(warning)));
}

function tiles({ at }, { latest, points, metrics }) {
  const tile = (label, value, unit, remark) =>
    value != null &&
    h(
      "div",
      { class: "card tile" },
      h("dt", {}, label),
      h("dd", {}, h("strong", {}, unit ? figure(value) : value), ` ${unit}`, h("small", {}, remark)),
    );
  const interval =
    latest.median_low_ms && `95%: ${figure(latest.median_low_ms)} to ${amount(latest.median_high_ms)}`;
  const all = [
    tile("Median", latest.median_ms, "ms", interval),
    tile("p95", latest.p95_ms, "ms", latest.p99_ms && `p99: ${amount(latest.p99_ms)}`),
    tile("Kept on the device", latest.device_median_ms, "ms"),
    tile("Load", latest.load_ms, "ms", latest.first_run_ms && `First run: ${amount(latest.first_run_ms)}`),
    tile("Peak memory", latest.peak_memory_mb, "MB"),
    tile("Throughput", latest.calls_per_second, "calls/s", latest.callers && count(latest.callers, "caller")),
    metrics
      .filter(({ name, is_reading }) => is_reading && latest[name] == null)
      .map(({ key, label, unit, better }) => {
        const value = points.findLast((point) => point[key] != null && point.at === at)?.[key];
        return tile(label, value != null && !unit ? figure(value) : value, unit, `${words(better)} is better`);
      }),
    tile("Measurements", points.length.toLocaleString("en"), "", `Since ${day(points[0].at)}`),
  ];
  return h("dl", { class: "tiles" }, all);
}

function trendCard(series, details, focus, query, redraw) {
  const { metrics } = details;
  const lead = focus ?? series.findings.find((finding) => finding.state === "open" && finding.before != null);
  const named = (name) => metrics.find((one) => one.name === name);
  const metric = named(query.metric) ?? named(lead?.metric) ?? metrics[0];
  const hasLogScale = details.points.every((point) => !(point[metric.key] <= 0) || point[metric.key] == null);
  const last = details.points.at(-1).at;
  const spans = SPANS.filter(([days]) => last - details.points[0].at > days * DAY_SECONDS);
  const span = spans.find(([days]) => days === query.days)?.[0] ?? "";
  const points = details.points.filter((point) => !span || point.at >= last - span * DAY_SECONDS);
  const scale = hasLogScale && query.scale === "log" ? "log" : "";
  return card(
    "Trend",
    h(
      "div",
      { class: "toolbar compact" },
      menu(
        "Metric",
        "metric",
        metrics.map(({ name, label }) => [name, label]),
        metric.name,
        redraw,
      ),
      segments("Period", "days", [...spans, ["", "All"]], span, redraw),
      hasLogScale && segments("Scale", "scale", SCALES, scale, redraw),
    ),
    trendChart({
      points,
      metric,
      builds: details.builds,
      findings: series.findings,
      focus,
      logarithmic: scale === "log",
    }),
    note(
      h("span", { class: "for-mouse" }, "Drag to zoom, and double-click to go back. "),
      "Times are UTC.",
      details.left_off > 0 &&
        ` The ${count(details.left_off, "measurement")} before ${day(details.points[0].at)} are left off; the SQL gives them all.`,
      metric.left_off > 0 && ` This metric's ${count(metric.left_off, "earliest value")} are left off.`,
    ),
    h("details", {}, h("summary", {}, "Table of measurements"), measurementsTable(points, metric)),
    h(
      "details",
      {},
      h("summary", {}, "SQL behind this chart"),
      copyable(trendSql(series, metric)),
      note(
        "Run it with ",
        h("code", {}, command("sql")),
        ", or in any DuckDB client that opens warehouse.duckdb read-only.",
      ),
    ),
  );
}

function trendSql({ workload, target, agent }, { name, key }) {
  const literal = (text) => `'${text.replaceAll("'", "''")}'`;
  const series = `workload = ${literal(workload)} AND target = ${literal(target)} AND agent = ${literal(agent)}`;
  const lines =
    key === name
      ? [
          `SELECT measured_at, status, ${name}${name === "median_ms" ? ", median_low_ms, median_high_ms" : ""},`,
          "       runtime_version, model_sha256, ad_hoc, excluded",
          "FROM measurements",
          `WHERE ${series}`,
        ]
      : [
          "SELECT measured_at, value, unit, low, high, ad_hoc, excluded",
          "FROM metrics",
          `WHERE metric = ${literal(name)} AND ${series}`,
        ];
  return [...lines, "ORDER BY measured_at"].join("\n");
}

function curveCard({ label, curve }) {
  return card(label, null, readingCurve(curve), note("The latest measurement's points, which its value is read from."));
}
