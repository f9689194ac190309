// Every series in one table.

import { seriesLink } from "../address.js";
import { isFailing, openFindings, report } from "../data.js";
import { h } from "../dom.js";
import { ago, amount, change, dayAndTime } from "../format.js";
import { distinct, matches, naturally } from "../lists.js";
import { badge, findingBadge } from "../parts/badges.js";
import { filterMenu, liveRegion, paged, searchBox, toolbar } from "../parts/controls.js";
import { findingLink } from "../parts/finding-card.js";
import { breakable, emptyState, heading, note } from "../parts/layout.js";
import { sparkline } from "../parts/sparkline.js";
import { standingBadge } from "../parts/standing.js";
import { sorted, sortingHeaders, table } from "../parts/table.js";

const SERIES_FILTERS = { target: "Target", agent: "Agent", status: "Status" };
const CHANGE_MEANING =
  "Change is the latest median against the median of the seven before it. It holds one night's noise, so it differs from a finding's figure.";
const SERIES_COLUMNS = [
  {
    key: "workload",
    label: "Workload",
    sortBy: (s) => s.workload,
    cell: (s) => h("a", { href: seriesLink(s) }, breakable(s.workload)),
  },
  { key: "target", label: "Target", sortBy: (s) => s.target, cell: (s) => breakable(s.target) },
  { key: "agent", label: "Agent", sortBy: (s) => s.agent, cell: (s) => s.agent },
  { key: "status", label: "Status", sortBy: urgency, cell: standing },
  { key: "trend", label: "Trend", hint: "The last 60 measurements", cell: sparkline },
  {
    key: "median",
    label: "Median",
    numeric: true,
    sortBy: (s) => s.median_ms,
    cell: (s) => amount(s.median_ms),
  },
  {
    key: "change",
    label: "Change",
    numeric: true,
    sortBy: (s) => s.ratio,
    cell: (s) => (s.ratio ? change(s.ratio) : "–"),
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

export function seriesTableView(query) {
  const [results, redraw] = liveRegion(query, seriesResults);
  const menus = Object.entries(SERIES_FILTERS).map(([key, label]) =>
    filterMenu(label, key, distinct(report.series.map((series) => series[key])), query, redraw),
  );
  return [
    heading("Series", "Each workload on each target and agent. Those that need attention come first."),
    toolbar(
      searchBox("Workload, target or agent", query, redraw),
      menus,
      report.findings.length > 0 &&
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

function seriesResults(query, redraw) {
  const found = report.series.filter(
    (series) =>
      Object.keys(SERIES_FILTERS).every((key) => !query[key] || series[key] === query[key]) &&
      (!query.findings || series.findings.some((finding) => finding.state === query.findings)) &&
      matches(query.search, series.workload, series.target, series.agent),
  );
  const byName = found.sort((a, b) => naturally(a.workload, b.workload) || naturally(a.target, b.target));
  const order = query.sort ?? "status";
  const [rows, more] = paged(sorted(byName, SERIES_COLUMNS, order), query, redraw);
  return [
    h(
      "p",
      { class: "muted", role: "status" },
      `${found.length.toLocaleString("en")} of ${report.series.length.toLocaleString("en")} series`,
    ),
    found.length
      ? table("Series", SERIES_COLUMNS, rows, { style: "series", ...sortingHeaders(order, redraw) })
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
  return worst && !isFailing(series)
    ? h("a", { href: findingLink(worst) }, findingBadge(worst))
    : standingBadge(series);
}
