// Whether each workload gave the right outputs on each target, and why not.

import { seriesLink } from "../address.js";
import { isFailing, report } from "../data.js";
import { h } from "../dom.js";
import { day, dayAndTime, errorSize } from "../format.js";
import { distinct, matches } from "../lists.js";
import { liveRegion, menu, paged, searchBox, toolbar } from "../parts/controls.js";
import { emptyState, heading, note } from "../parts/layout.js";
import { columnNamer, matrix, matrixRows } from "../parts/matrix.js";
import { earnsGreen, staleness, standingBadge, standingTally, standingText } from "../parts/standing.js";
import { referenceName } from "./series-records.js";

export function correctnessView(query) {
  const title = heading(
    "Correctness",
    "Outputs are judged before they are timed. A wrong answer has no latency.",
  );
  const judged = report.series.filter((series) => series.current && !series.imported);
  if (!judged.length) {
    return [
      title,
      emptyState(
        "No outputs have been judged",
        h(
          "p",
          {},
          "Imported history holds latencies only. ",
          h("code", {}, "nightlap run"),
          " validates each workload.",
        ),
      ),
    ];
  }
  const columnOf = columnNamer(judged);
  const entries = judged.map((series) => ({
    ...series,
    column: columnOf(series),
    standing: standingText(series),
  }));
  const [results, redraw] = liveRegion(query, (amended, again) =>
    correctnessResults(entries, amended, again),
  );
  return [
    title,
    toolbar(
      searchBox("Workload, target, agent, status or reason", query, redraw),
      menu(
        "Show",
        "show",
        [
          ["", "All workloads"],
          ["problems", "Only those not ok, or not fresh"],
        ],
        query.show,
        redraw,
      ),
    ),
    results,
  ];
}

function correctnessResults(entries, query, redraw) {
  const isSought = ({ workload, target, agent, standing, reason }) =>
    matches(query.search, workload, target, agent, standing, reason);
  const wanted = (entry) => isSought(entry) && (!query.show || !earnsGreen(entry));
  const found = matrixRows(entries).filter((row) => [...row.cells.values()].some(wanted));
  if (!found.length)
    return emptyState(
      "No workload matches",
      h("a", { href: "#/correctness" }, "Clear the search and filters"),
    );
  const fails = (row) => [...row.cells.values()].some(isFailing);
  const [rows, more] = paged(
    found.sort((a, b) => fails(b) - fails(a)),
    query,
    redraw,
  );
  const sought = rows.flatMap((row) => [...row.cells.values()].filter(isSought));
  return [
    standingTally(entries),
    matrix("Correctness by workload", rows, distinct(sought.map((entry) => entry.column)), judgedCell),
    more,
    note(
      "The error is the largest absolute error of any output. A series' page has the whole reason, and each output's errors and tolerance.",
    ),
  ];
}

function judgedCell(entry) {
  const reference = referenceName(entry);
  const error = entry.max_abs_error == null ? "" : `error ${errorSize(entry.max_abs_error)} `;
  return [
    h(
      "a",
      { class: "cell", href: seriesLink(entry), title: dayAndTime(entry.at) },
      standingBadge(entry),
      reference && h("span", { class: "muted" }, `${error}against ${reference}`),
      staleness(entry) && h("small", { class: "remarks" }, `as of ${day(entry.at)}`),
    ),
    entry.reason && h("p", { class: "reason", title: entry.reason }, entry.reason),
  ];
}
