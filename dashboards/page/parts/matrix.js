// Workloads or curves down the side, and targets, releases or a setting's values along the top.

import { h } from "../dom.js";
import { distinct, groupBy, naturally } from "../lists.js";
import { breakable } from "./layout.js";
import { table } from "./table.js";

/** A name for each series' column. The agent is named only where a target runs on several. */
export function columnNamer(allSeries) {
  const byTarget = groupBy(allSeries, (series) => series.target);
  const shared = new Set(
    [...byTarget].filter(([, all]) => distinct(all.map((s) => s.agent)).length > 1).map(([t]) => t),
  );
  return ({ target, agent }) => (shared.has(target) ? `${target} on ${agent}` : target);
}

/** Entries `{ workload, column }` as rows `{ workload, cells }`, where `cells` maps a column to its entry. */
export function matrixRows(entries) {
  return [...groupBy(entries, (entry) => entry.workload)]
    .map(([workload, all]) => ({ workload, cells: new Map(all.map((entry) => [entry.column, entry])) }))
    .sort((a, b) => naturally(a.workload, b.workload));
}

export function absent() {
  return h("span", { class: "muted absent", title: "Not measured" }, "–");
}

/** Each row's `cells` are under the `keys` of their columns, and are shown by `cell(entry, row, key)`. */
export function matrix(name, rows, keys, cell, options = {}) {
  const { rowsLabel = "Workload", rowHeader = (row) => breakable(row.workload) } = options;
  const { columnLabel = (key) => key, subtitle } = options;
  const columns = keys.map((key) => ({
    label: columnLabel(key),
    subtitle: subtitle?.(key),
    cell: (row) => (row.cells.has(key) ? cell(row.cells.get(key), row, key) : absent()),
  }));
  const header = (column) => [breakable(column.label), column.subtitle && h("small", {}, column.subtitle)];
  const side = { label: rowsLabel, key: "workload", cell: rowHeader };
  return table(name, [side, ...columns], rows, { style: "matrix", header });
}
