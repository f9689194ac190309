// Workloads by targets, or by the releases that one target has run, with speed-ups over a baseline.

import { seriesLink } from "../address.js";
import { isTimed, report } from "../data.js";
import { h } from "../dom.js";
import { DAY_SECONDS, amount, count, day, dayAndTime, times } from "../format.js";
import { distinct, groupBy, matches } from "../lists.js";
import { badge, statusBadge } from "../parts/badges.js";
import { filterMenu, liveRegion, menu, paged, searchBox, toolbar } from "../parts/controls.js";
import { emptyState, heading, note } from "../parts/layout.js";
import { columnNamer, matrix, matrixRows } from "../parts/matrix.js";
import { unpack } from "../unpack.js";

// Identical processes differ by up to this much, so a smaller gap between separate measurements proves nothing.
const NOISE_RATIO = 1.1;
// Over a week, so that a weekly suite's figures aren't dated.
const DATED_AFTER_SECONDS = 8 * DAY_SECONDS;

export async function compareView(query) {
  const [releasesOf] = await unpack("releases");
  const current = report.series.filter((series) => series.current);
  const columnOf = columnNamer(current);
  const upgraded = distinct(current.filter((series) => series.upgraded).map(columnOf));
  const entriesFor = ({ releases, agent }) => {
    const chosen = current.filter((series) => !agent || series.agent === agent);
    return upgraded.includes(releases)
      ? chosen
          .filter((series) => columnOf(series) === releases)
          .flatMap((series) => releaseEntries(series, releasesOf[series.number]))
      : chosen.map((series) => ({ ...series, series, column: columnOf(series) }));
  };
  const [results, redraw] = liveRegion(query, (amended, again) =>
    comparison(entriesFor(amended), amended, again),
  );
  return [
    heading("Compare", "The median latency of each workload, target beside target or release by release."),
    toolbar(
      searchBox("Workload", query, redraw),
      menu(
        "Columns",
        "releases",
        [["", "Targets"], ...upgraded.map((name) => [name, `Releases of ${name}`])],
        query.releases,
        redraw,
      ),
      filterMenu("Agent", "agent", distinct(current.map((series) => series.agent)), query, redraw),
    ),
    results,
  ];
}

function releaseEntries(series, releases) {
  if (!releases) return series.runtime_version ? [{ ...series, series, column: series.runtime_version }] : [];
  return releases.map((release) => ({
    ...release,
    series,
    workload: series.workload,
    column: release.version,
    median_ms: isTimed(release.status) && release.median_ms,
  }));
}

function comparison(entries, query, redraw) {
  const found = entries.filter((entry) => matches(query.search, entry.workload));
  if (!found.length)
    return emptyState("No workload matches", h("a", { href: "#/compare" }, "Clear the search and filters"));
  const byColumn = groupBy(found, (entry) => entry.column);
  const names = distinct(byColumn.keys());
  const timedIn = (name) => byColumn.get(name).filter((entry) => entry.median_ms).length;
  const baseline = names.includes(query.baseline)
    ? query.baseline
    : names.toSorted((a, b) => timedIn(b) - timedIn(a))[0];
  // Releases read best in their own order.
  const inOrder = query.releases || names.every((name) => name.includes("version="));
  const columns = inOrder ? names : [baseline, ...names.filter((name) => name !== baseline)];
  const [rows, more] = paged(matrixRows(found), query, redraw);
  const newest = entries.reduce((latest, entry) => Math.max(latest, entry.series.at), 0);
  const isDated = (entry) => !query.releases && newest - entry.at > DATED_AFTER_SECONDS;
  const subtitle = (name) =>
    [name === baseline && names.length > 1 && "baseline", !query.releases && runsOn(byColumn.get(name))]
      .filter(Boolean)
      .join(" · ");
  return [
    names.length > 1 &&
      h("div", { class: "toolbar compact" }, menu("Speed-up over", "baseline", names, baseline, redraw)),
    matrix(
      "Median latency by workload",
      rows,
      columns,
      (entry, row) => comparedCell(entry, row.cells.get(baseline), isDated(entry)),
      subtitle,
    ),
    more,
    names.length > 1
      ? note(
          "These were measured apart, not raced: a gap under 10% is similar, and one within their intervals is unclear. ",
          h("code", {}, "nightlap compare"),
          " settles a close call.",
        )
      : note("Add a second target to the suite to see speed-ups."),
  ];
}

function runsOn(entries) {
  const devices = entries.map((entry) =>
    entry.device_software ? `${entry.device} (software adapter)` : entry.device,
  );
  const versions = distinct(entries.map((entry) => entry.runtime_version).filter(Boolean));
  return [
    versions.length > 2 ? `${versions[0]} to ${versions.at(-1)}` : versions,
    distinct(devices.filter(Boolean)),
  ]
    .flat()
    .join(", ");
}

function comparedCell(entry, base, isDated) {
  const title =
    entry.reason ??
    (entry.measurements && entry.median_ms
      ? `The median of ${count(entry.measurements, "measurement")}`
      : dayAndTime(entry.at));
  return h(
    "a",
    { class: "cell", href: seriesLink(entry.series), title },
    entry.median_ms
      ? [h("span", { class: "latency" }, amount(entry.median_ms)), entry !== base && speedup(entry, base)]
      : statusBadge(entry),
    isDated && h("small", {}, `as of ${day(entry.at)}`),
  );
}

function speedup(entry, base) {
  if (!base?.median_ms) return null;
  if (entry.model !== base.model) return h("span", { class: "muted" }, "other model or settings");
  const ratio = base.median_ms / entry.median_ms;
  const size = Math.max(ratio, 1 / ratio);
  const overlap = entry.median_low_ms <= base.median_high_ms && base.median_low_ms <= entry.median_high_ms;
  const doubt = size < NOISE_RATIO ? "similar" : overlap && "unclear";
  if (doubt) return h("span", { class: "muted" }, `${doubt} (${ratio.toFixed(2)}×)`);
  return ratio > 1
    ? badge("good", `${times(size)} faster`, "down")
    : badge("warn", `${times(size)} slower`, "up");
}
