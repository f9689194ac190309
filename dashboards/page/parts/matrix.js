// Workloads down the side, and targets (or releases) along the top.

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

export function matrix(name, rows, columnNames, cell, subtitle = () => null) {
  const columns = columnNames.map((label) => ({
    label,
    cell: (row) => (row.cells.has(label) ? cell(row.cells.get(label), row) : absent()),
  }));
  const workloads = { label: "Workload", key: "workload", cell: (row) => breakable(row.workload) };
  const header = (column) => [
    breakable(column.label),
    column !== workloads && h("small", {}, subtitle(column.label)),
  ];
  return table(name, [workloads, ...columns], rows, { style: "matrix", header });
}
