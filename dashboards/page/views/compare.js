// Workloads by targets, or by the releases that one target has run, each against a baseline.

import { metricsIn, unpackCells } from "../cells.js";
import { h } from "../dom.js";
import { distinct, groupBy, matches } from "../lists.js";
import { filterMenu, liveRegion, menu, paged, searchBox, toolbar } from "../parts/controls.js";
import { contrastNote, figureCell, metricCaption, metricMenu } from "../parts/figure-cell.js";
import { emptyState, heading, note } from "../parts/layout.js";
import { columnNamer, matrix, matrixRows } from "../parts/matrix.js";

export async function compareView(query) {
  const { latency, latest, releases } = await unpackCells();
  const current = latest.map((cell) => cell.series);
  const columnOf = columnNamer(current);
  const releasesOf = groupBy(releases, (cell) => columnOf(cell.series));
  const cellsFor = ({ releases: target, agent }) =>
    (releasesOf.get(target) ?? latest)
      .filter(({ series }) => !agent || series.agent === agent)
      .map((cell) => ({
        ...cell,
        workload: cell.series.workload,
        column: cell.version ?? columnOf(cell.series),
      }));
  const [results, redraw] = liveRegion(query, (amended, again) =>
    comparison(cellsFor(amended), latency, amended, again),
  );
  return [
    heading("Compare", "Any metric of each workload, target beside target or release by release."),
    toolbar(
      searchBox("Workload", query, redraw),
      menu(
        "Columns",
        "releases",
        [["", "Targets"], ...distinct(releasesOf.keys()).map((name) => [name, `Releases of ${name}`])],
        query.releases,
        redraw,
      ),
      filterMenu("Agent", "agent", distinct(current.map((series) => series.agent)), query, redraw),
    ),
    results,
  ];
}

/** A search only hides rows: the metric, the baseline and the headers are settled before it. */
function comparison(cells, latency, query, redraw) {
  const found = cells.filter((cell) => matches(query.search, cell.workload));
  if (!found.length)
    return emptyState("No workload matches", h("a", { href: "#/compare" }, "Clear the search and filters"));
  const metrics = metricsIn(cells, latency);
  const metric = metrics.find(({ key }) => key === query.metric) ?? metrics[0];
  const byColumn = groupBy(cells, (cell) => cell.column);
  const names = distinct(byColumn.keys());
  const baseline = names.includes(query.baseline) ? query.baseline : fullestColumn(names, byColumn, metric);
  const shown = names.filter((name) => name === baseline || found.some((cell) => cell.column === name));
  // Releases read best in their own order.
  const inOrder = cells[0].version || names.every((name) => name.includes("version="));
  const columns = inOrder ? shown : [baseline, ...shown.filter((name) => name !== baseline)];
  const [rows, more] = paged(matrixRows(found), query, redraw);
  const namesMachines = ["agent", "processor"].some(
    (key) => new Set(cells.map((cell) => cell[key] ?? cell.series[key]).filter(Boolean)).size > 1,
  );
  const subtitle = (name) =>
    [name === baseline && names.length > 1 && "baseline", runsOn(byColumn.get(name))]
      .concat(namesMachines && machinesOf(byColumn.get(name)))
      .filter(Boolean)
      .join(" · ");
  return [
    h(
      "div",
      { class: "toolbar compact" },
      metricMenu(metrics, metric, redraw),
      menu("Baseline", "baseline", names, baseline, redraw),
      h("p", { class: "muted caption" }, metricCaption(metric)),
    ),
    matrix(
      `${metric.label} by workload`,
      rows,
      columns,
      (cell, row) => figureCell(cell, row.cells.get(baseline), metric),
      { subtitle },
    ),
    more,
    names.length > 1 ? contrastNote() : note("Add a second target to the suite to see speed-ups."),
  ];
}

/** The column with the most figures from a suite's own runs, then with the most of any kind, then the first. */
function fullestColumn(names, byColumn, metric) {
  const measured = (name) => byColumn.get(name).filter((cell) => cell.figures.has(metric));
  const ordinary = (name) => measured(name).filter((cell) => !cell.series.ad_hoc);
  return names.toSorted(
    (a, b) => ordinary(b).length - ordinary(a).length || measured(b).length - measured(a).length,
  )[0];
}

/** The versions and devices of a column of targets. A column of releases is named after its version. */
function runsOn(cells) {
  const latest = cells.filter((cell) => !cell.version).map((cell) => cell.series);
  const devices = latest.map(({ device, device_software: software }) =>
    software ? `${device} (software adapter)` : device,
  );
  const versions = distinct(latest.map((series) => series.runtime_version).filter(Boolean));
  return [
    versions.length > 2 ? `${versions[0]} to ${versions.at(-1)}` : versions,
    distinct(devices.filter(Boolean)),
  ]
    .flat()
    .join(", ");
}

function machinesOf(cells) {
  const hardware = distinct(cells.map((cell) => cell.device_name || cell.processor).filter(Boolean));
  return `agent ${cells[0].series.agent}${hardware.length ? ` (${hardware.join(", ")})` : ""}`;
}
