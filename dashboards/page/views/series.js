// One series' page. A finding's address opens it too, with that finding first.

import { readingChart } from "../charts/reading.js";
import { findSeries, isFailing, isTimed, report } from "../data.js";
import { h } from "../dom.js";
import { amount, count, day, dayAndTime, figure, words } from "../format.js";
import { answersCard } from "../parts/answers-card.js";
import { TONE_ICONS, icon } from "../parts/badges.js";
import { liveRegion } from "../parts/controls.js";
import { distributionCard } from "../parts/distribution-card.js";
import { findingCard, findingsTable, groupOf } from "../parts/finding-card.js";
import { breakable, card, heading, notFound, note, withCode } from "../parts/layout.js";
import { operatorsCard } from "../parts/operators.js";
import { standingBadge } from "../parts/standing.js";
import { trendCard } from "../parts/trend-card.js";
import { unpackSeries } from "../unpack.js";
import { buildsCard, latestCard, metricsCard } from "./series-records.js";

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
    findingCard(groupOf(finding), { onItsPage: true }),
  ];
}

async function seriesPage(series, query, focus) {
  const details = await unpackSeries(series);
  const leading = [
    focus,
    ...series.findings.filter((finding) => finding.state === "open" && finding !== focus),
  ].filter(Boolean);
  const others = series.findings.filter((one) => !leading.includes(one)).sort((a, b) => b.since - a.since);
  const [trend] = liveRegion(query, (amended, redraw) => trendCard(series, details, focus, amended, redraw));
  const cards = leading.map((finding) => findingCard(groupOf(finding), { onItsPage: true }));
  const ofAnswers = leading.find((finding) => finding.evidence === "answers");
  const answers = answersCard(details.answers, ofAnswers);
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
    focus ? cards[0] : cards,
    isTimed(series.status) && tiles(series, details),
    (details.latest.warnings ?? []).map(warningNotice),
    focus?.evidence === "answers" ? [answers, trend] : [trend, answers],
    focus && cards.slice(1),
    details.metrics.filter((metric) => metric.curve).map((metric) => curveCard(series, metric)),
    metricsCard(series, details.metrics),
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
  const readings = metrics.filter((metric) => metric.at === at && !metric.is_statistic);
  const reading = ({ label, value, unit, better }) =>
    tile(label, unit ? value : figure(value), unit, `${words(better)} is better`);
  const all = [
    tile("Median", latest.median_ms, "ms", interval),
    readings.filter((metric) => metric.is_quality).map(reading),
    tile("p95", latest.p95_ms, "ms", latest.p99_ms && `p99: ${amount(latest.p99_ms)}`),
    tile("Kept on the device", latest.device_median_ms, "ms"),
    tile("Load", latest.load_ms, "ms", latest.first_run_ms && `First run: ${amount(latest.first_run_ms)}`),
    tile("Peak memory", latest.peak_memory_mb, "MB"),
    tile("Throughput", latest.calls_per_second, "calls/s", latest.callers && count(latest.callers, "caller")),
    readings.filter((metric) => !metric.is_quality).map(reading),
    tile("Measurements", points.length.toLocaleString("en"), "", `Since ${day(points[0].at)}`),
  ];
  return h("dl", { class: "tiles" }, all);
}

function curveCard(series, metric) {
  const { at, mark, value } = metric.curve;
  const source = mark ? "ad hoc run" : "measurement";
  const caption = `The points behind ${amount(value, metric.unit)}, from the ${source} of ${day(at)}.`;
  const earlier = `The latest measurement (${series.status}) has no such curve. This one is from ${day(at)}.`;
  return card(
    metric.label,
    null,
    at < series.at && h("p", { class: "notice warn" }, icon("clock"), h("span", {}, earlier)),
    readingChart(metric),
    note(caption),
  );
}
