// Whether each workload gave the right outputs on each target, and why not.

import { seriesLink } from "../address.js";
import { isFailing, report } from "../data.js";
import { h } from "../dom.js";
import { errorSize } from "../format.js";
import { distinct, matches } from "../lists.js";
import { byStatus, statusBadge } from "../parts/badges.js";
import { liveRegion, menu, paged, searchBox, toolbar } from "../parts/controls.js";
import { emptyState, heading, note } from "../parts/layout.js";
import { columnNamer, matrix, matrixRows } from "../parts/matrix.js";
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
  const entries = judged.map((series) => ({ ...series, column: columnOf(series) }));
  const [results, redraw] = liveRegion(query, (amended, again) =>
    correctnessResults(entries, amended, again),
  );
  return [
    title,
    toolbar(
      searchBox("Workload, status or reason", query, redraw),
      menu(
        "Show",
        "show",
        [
          ["", "All workloads"],
          ["problems", "Only those not ok"],
        ],
        query.show,
        redraw,
      ),
    ),
    results,
  ];
}

function correctnessResults(entries, query, redraw) {
  const wanted = (entry) =>
    (!query.show || entry.status !== "ok") &&
    matches(query.search, entry.workload, entry.status, entry.reason);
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
  return [
    h(
      "p",
      { class: "tags" },
      byStatus(entries).map(([status, all]) =>
        statusBadge(all.find(isFailing) ?? all[0], `${all.length.toLocaleString("en")} ${status}`),
      ),
    ),
    matrix(
      "Correctness by workload",
      rows,
      distinct(rows.flatMap((row) => [...row.cells.keys()])),
      judgedCell,
    ),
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
      { class: "cell", href: seriesLink(entry) },
      statusBadge(entry),
      reference && h("span", { class: "muted" }, `${error}against ${reference}`),
    ),
    entry.reason && h("p", { class: "reason", title: entry.reason }, entry.reason),
  ];
}
