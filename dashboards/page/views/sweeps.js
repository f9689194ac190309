// Sweeps as curves: one swept setting along the axis, and a curve for each choice of the others.

import { seriesLink } from "../address.js";
import { curvesChart } from "../charts/curves.js";
import { report } from "../data.js";
import { h } from "../dom.js";
import { METRICS, amount, times } from "../format.js";
import { distinct, groupBy, naturally } from "../lists.js";
import { statusBadge } from "../parts/badges.js";
import { liveRegion, menu, toolbar } from "../parts/controls.js";
import { breakable, card, copyable, emptyState, heading, note } from "../parts/layout.js";
import { absent } from "../parts/matrix.js";
import { table } from "../parts/table.js";

const MOST_CURVES = 6;
const EVERY_VALUE = "*";
// Every other setting is labelled as the suite spells it.
const SETTING_LABELS = new Map([
  ["target", "Target"],
  ["agent", "Agent"],
]);
const SWEEP_METRICS = {
  median_ms: METRICS.median_ms,
  rows_per_second: { label: "Throughput", unit: "rows/s" },
  calls_per_second: { label: "Concurrent throughput", unit: "calls/s" },
  peak_memory_mb: METRICS.peak_memory_mb,
};

export function sweepsView(query) {
  const title = heading(
    "Sweeps",
    "The latest measurements of a workload, as one of its dims, params or threads varies.",
  );
  const sweeps = findSweeps();
  if (!sweeps.length) {
    return [
      title,
      emptyState(
        "Nothing is swept yet",
        h(
          "p",
          {},
          "Give a dim, a param or threads a list of values in the suite, and its curve appears here.",
        ),
        copyable("dims = { batch = [1, 8, 32] }"),
      ),
    ];
  }
  const [results] = liveRegion(query, (amended, redraw) => sweepResults(sweeps, amended, redraw));
  return [title, results];
}

/** Each workload that has a setting to sweep, with the values that each of its settings takes. */
function findSweeps() {
  const families = groupBy(
    report.series.filter((series) => series.current && series.sweep),
    (series) => series.sweep.workload,
  );
  return [...families]
    .map(([name, members]) => {
      const keys = distinct(members.flatMap((series) => Object.keys(series.sweep.settings)));
      const values = new Map(
        keys.map((key) => [
          key,
          distinct(members.map((s) => s.sweep.settings[key]).filter(Boolean)).sort(byValue),
        ]),
      );
      const varied = keys
        .filter((key) => distinct(members.map((series) => series.sweep.settings[key] ?? "")).length > 1)
        .filter((key) => key !== "agent" || sharesATarget(members));
      const axes = varied.filter((key) => key !== "target" && key !== "agent" && values.get(key).length > 1);
      const isNumeric = (key) => values.get(key).every((value) => Number.isFinite(Number(value)));
      const merit = (key) => {
        const { length } = longestCurve(members, key);
        return length + (length > 1 && isNumeric(key) ? 1000 : 0);
      };
      return { name, members, values, varied, axes: axes.sort((a, b) => merit(b) - merit(a)) };
    })
    .filter((sweep) => sweep.axes.length)
    .sort((a, b) => naturally(a.name, b.name));
}

/** Whether some target runs on several agents. If none does, choosing a target chooses the agent. */
function sharesATarget(members) {
  const byTarget = groupBy(members, (series) => series.sweep.settings.target);
  return [...byTarget.values()].some((all) => all.some((series) => series.agent !== all[0].agent));
}

/** The most series that differ in `axis` alone. A suite's sweeps needn't fill a grid. */
function longestCurve(members, axis) {
  const placed = members.filter((series) => series.sweep.settings[axis]);
  const curves = groupBy(placed, (series) => JSON.stringify({ ...series.sweep.settings, [axis]: null }));
  return [...curves.values()].reduce((longest, curve) => (curve.length > longest.length ? curve : longest));
}

function byValue(a, b) {
  return Number(a) - Number(b) || naturally(a, b);
}

function sweepResults(sweeps, query, redraw) {
  const sweep = sweeps.find(({ name }) => name === query.workload) ?? sweeps[0];
  const axis = sweep.axes.includes(query.axis) ? query.axis : sweep.axes[0];
  const metrics = Object.keys(SWEEP_METRICS).filter(
    (key) => key === "median_ms" || sweep.members.some((series) => series[key]),
  );
  const metric = metrics.includes(query.metric) ? query.metric : "median_ms";
  const choices = chooseSettings(sweep, axis, query);
  const curves = curvesOf(sweep, axis, choices);
  const steps = sweep.values.get(axis).filter((step) => curves.some((curve) => curve.members.has(step)));
  const drawn = curves
    .map(({ name, members }) => ({
      name,
      points: steps.map((x) => ({ x, y: members.get(x)?.[metric] })).filter((point) => point.y),
    }))
    .filter((curve) => curve.points.length);
  return [
    toolbar(
      menu(
        "Workload",
        "workload",
        sweeps.map(({ name }) => name),
        sweep.name,
        redraw,
      ),
      menu("Along the axis", "axis", sweep.axes, axis, redraw),
      menu(
        "Metric",
        "metric",
        metrics.map((key) => [key, SWEEP_METRICS[key].label]),
        metric,
        redraw,
      ),
      [...choices].map(([key, chosen]) =>
        menu(
          SETTING_LABELS.get(key) ?? key,
          `at.${key}`,
          [[EVERY_VALUE, "A curve each"], ...sweep.values.get(key)],
          chosen,
          redraw,
        ),
      ),
    ),
    card(
      `${sweep.name} by ${axis}`,
      null,
      drawn.length
        ? curvesChart(drawn, steps, axis, SWEEP_METRICS[metric])
        : note("Nothing was timed with these settings."),
      curves.length > 0 && sweepTable(curves, steps, axis, metric),
    ),
  ];
}

/** For each other setting: the reader's choice, else a curve for each value while the chart stays legible. */
function chooseSettings({ members, varied, values }, axis, query) {
  const others = varied
    .filter((key) => key !== axis)
    .sort((a, b) => (b === "target") - (a === "target") || (b === "form") - (a === "form"));
  const usual = longestCurve(members, axis)[0].sweep.settings;
  let curves = 1;
  return new Map(
    others.map((key) => {
      const [all, asked] = [values.get(key), query[`at.${key}`]];
      const fits = curves * all.length <= MOST_CURVES;
      const chosen =
        asked === EVERY_VALUE || all.includes(asked) ? asked : fits ? EVERY_VALUE : (usual[key] ?? all[0]);
      if (chosen === EVERY_VALUE) curves *= all.length;
      return [key, chosen];
    }),
  );
}

function curvesOf({ members }, axis, choices) {
  const chosen = members.filter(
    ({ sweep: { settings } }) =>
      settings[axis] &&
      [...choices].every(([key, value]) => value === EVERY_VALUE || (settings[key] ?? value) === value),
  );
  const nameOf = ({ sweep: { settings } }) =>
    [...choices]
      .filter(([key, value]) => value === EVERY_VALUE && settings[key])
      .map(([key]) => (key === "target" ? settings[key] : `${key}=${settings[key]}`))
      .join(", ") || settings.target;
  const isNative = (name) => name.includes("form=native");
  return [...groupBy(chosen, nameOf)]
    .sort(([a], [b]) => isNative(b) - isNative(a) || naturally(a, b))
    .map(([name, all]) => ({
      name,
      members: new Map(all.map((series) => [series.sweep.settings[axis], series])),
    }));
}

function sweepTable(curves, steps, axis, metric) {
  const timed = curves.filter(({ members }) => [...members.values()].some((series) => series.median_ms));
  const withSpeedups = metric === "median_ms" && timed.length > 1;
  const cell = (series, first) => [
    h(
      "a",
      { href: seriesLink(series) },
      series.median_ms ? amount(series[metric], SWEEP_METRICS[metric].unit) : statusBadge(series),
    ),
    withSpeedups &&
      series !== first &&
      series.median_ms &&
      first?.median_ms &&
      h("small", {}, fasterOrSlower(first.median_ms / series.median_ms)),
  ];
  const columns = steps.map((step) => ({
    label: `${axis}=${step}`,
    numeric: true,
    cell: ({ members }) =>
      members.has(step) ? cell(members.get(step), timed[0]?.members.get(step)) : absent(),
  }));
  return [
    table(
      "The sweep's figures",
      [{ label: "Curve", key: "workload", cell: (curve) => breakable(curve.name) }, ...columns],
      curves,
      { style: "matrix" },
    ),
    withSpeedups &&
      note(
        `Each latency is compared with that of ${timed[0].name}. `,
        "These were measured apart, so a gap under 10% may be noise.",
      ),
  ];
}

function fasterOrSlower(speedup) {
  return speedup >= 1 ? `${times(speedup)} faster` : `${times(1 / speedup)} slower`;
}
