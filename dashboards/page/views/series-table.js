// Every series in one table.

import { seriesLink } from "../address.js";
import { isFailing, openFindings, report } from "../data.js";
import { h } from "../dom.js";
import { ago, amount, changeSinceUsual, dayAndTime } from "../format.js";
import { distinct, matches, naturally } from "../lists.js";
import { badge, findingBadge, findingWords } from "../parts/badges.js";
import { filterMenu, liveRegion, paged, searchBox, toolbar } from "../parts/controls.js";
import { findingLink } from "../parts/finding-card.js";
import { breakable, emptyState, heading, note } from "../parts/layout.js";
import { sparkline } from "../parts/sparkline.js";
import { earnsGreen, standingBadge, standingText } from "../parts/standing.js";
import { sorted, sortingHeaders, table } from "../parts/table.js";
import { unpackGlances } from "../unpack.js";

const SERIES_FILTERS = { target: "Target", agent: "Agent", status: "Status" };
const CHANGE_MEANING =
  "Change is the latest value against the median of the seven before it. It holds one night's noise, so it differs from a finding's figure.";
const SERIES_COLUMNS = [
  {
    key: "workload",
    label: "Workload",
    sortBy: (s) => s.workload,
    cell: (s) => h("a", { href: seriesLink(s, { metric: s.chosen }) }, breakable(s.workload)),
  },
  { key: "target", label: "Target", sortBy: (s) => s.target, cell: (s) => breakable(s.target) },
  { key: "agent", label: "Agent", sortBy: (s) => s.agent, cell: (s) => s.agent },
  { key: "status", label: "Status", sortBy: urgency, cell: standing },
  { key: "trend", label: "Trend", hint: "The last 60 measurements", cell: (s) => sparkline(s, s.shown.name) },
  {
    key: "median",
    label: "Median",
    numeric: true,
    sortBy: (s) => s.shown.value,
    cell: (s) => [amount(s.shown.value, s.shown.unit), s.remark && h("small", {}, s.remark)],
  },
  {
    key: "change",
    label: "Change",
    numeric: true,
    sortBy: (s) => (s.shown.usual ? (s.shown.value - s.shown.usual) / Math.abs(s.shown.usual) : null),
    cell: (s) => changeSinceUsual(s.shown),
    hint: CHANGE_MEANING,
  },
  {
    key: "measured",
    label: "Measured",
    numeric: true,
    sortBy: (s) => s.at,
    cell: (s) => h("span", { title: dayAndTime(s.at) }, ago(s.at)),
  },
];

export async function seriesTableView(query) {
  const glances = await unpackGlances();
  const labels = new Map(glances.flatMap((own) => own.map(({ name, label }) => [name, label])));
  const [results, redraw] = liveRegion(query, (amended, again) =>
    seriesResults(glances, labels, amended, again),
  );
  const menus = Object.entries(SERIES_FILTERS).map(([key, label]) =>
    filterMenu(label, key, distinct(report.series.map((series) => series[key])), query, redraw),
  );
  return [
    heading("Series", "Each workload on each target and agent. Those that need attention come first."),
    toolbar(
      searchBox("Workload, target, agent or status", query, redraw),
      filterMenu("Metric", "metric", [...labels], query, redraw, "Default"),
      menus,
      (report.findings.length > 0 || query.findings) &&
        filterMenu(
          "Findings",
          "findings",
          [
            ["open", "Open"],
            ["suspected", "Suspected"],
          ],
          query,
          redraw,
        ),
    ),
    results,
  ];
}

/** A series with the metric that its row shows: the chosen one, or else its leading one with its quality. */
function seriesRow(series, own, chosen) {
  const shown = chosen ? own.find(({ name }) => name === chosen) : (own[0] ?? {});
  if (!shown) return [];
  const quality = own.find((one) => one.is_quality && one.value != null);
  const beside = quality && quality !== shown && `${quality.label} ${amount(quality.value, quality.unit)}`;
  const remark = !chosen && shown.name !== "median_ms" ? shown.label : beside;
  return [{ ...series, shown, chosen, remark, at: shown.at ?? series.at }];
}

function seriesResults(glances, labels, query, redraw) {
  const measured = report.series.flatMap((series) => seriesRow(series, glances[series.number], query.metric));
  const columns = SERIES_COLUMNS.map((column) =>
    column.key === "median" && query.metric ? { ...column, label: labels.get(query.metric) } : column,
  );
  const found = measured.filter(
    (series) =>
      Object.keys(SERIES_FILTERS).every((key) => !query[key] || series[key] === query[key]) &&
      (!query.findings || series.findings.some((finding) => finding.state === query.findings)) &&
      matches(
        query.search,
        series.workload,
        series.target,
        series.agent,
        standingText(series),
        ...openFindings(series).map(findingWords),
      ),
  );
  const byName = found.sort((a, b) => naturally(a.workload, b.workload) || naturally(a.target, b.target));
  const order = query.sort ?? "status";
  const [rows, more] = paged(sorted(byName, columns, order), query, redraw);
  return [
    h(
      "p",
      { class: "muted", role: "status" },
      `${found.length.toLocaleString("en")} of ${report.series.length.toLocaleString("en")} series`,
    ),
    found.length
      ? table("Series", columns, rows, { style: "series", ...sortingHeaders(order, redraw) })
      : emptyState("No series matches", h("a", { href: "#/series" }, "Clear the search and filters")),
    more,
    found.length > 0 && note(CHANGE_MEANING),
  ];
}

/** Lower is more urgent: failing series, then those with open findings in the findings' order, then the rest. */
function urgency(series) {
  if (series.current && isFailing(series)) return -1;
  return openFindings(series)[0]?.rank ?? report.findings.length + (series.current ? 0 : 1);
}

function standing(series) {
  const [worst] = openFindings(series);
  if (!series.current && !worst) return badge("quiet", "left its suite");
  // An improvement's green must not hide that the result is late or unvalidated.
  const leads = worst?.kind === "improvement" ? earnsGreen(series) : worst && !isFailing(series);
  return leads ? h("a", { href: findingLink(worst) }, findingBadge(worst)) : standingBadge(series);
}
