// Sweeps as curves: one swept setting along the axis, and a curve for each choice of the others.

import { metricsIn, unpackCells } from "../cells.js";
import { curvesChart } from "../charts/curves.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { distinct } from "../lists.js";
import { otherConditions } from "../parts/contrast.js";
import { liveRegion, menu, toolbar } from "../parts/controls.js";
import { contrastNote, figureCell, metricCaption, metricMenu, remarksOn } from "../parts/figure-cell.js";
import { breakable, card, copyable, emptyState, heading, note } from "../parts/layout.js";
import { matrix } from "../parts/matrix.js";
import {
  EVERY_VALUE,
  NOT_SET,
  areNumbers,
  baselinesOf,
  chooseSettings,
  curvesOf,
  findSweeps,
  rivalSettings,
} from "../sweep.js";

// Every other setting is labelled as the suite spells it.
const SETTING_LABELS = new Map([
  ["target", "Target"],
  ["agent", "Agent"],
]);

export async function sweepsView(query) {
  const title = heading(
    "Sweeps",
    "The latest measurements of a workload, as one of its dims, params or threads varies.",
  );
  const { latency, latest } = await unpackCells();
  const sweeps = findSweeps(latest);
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
  const [results] = liveRegion(query, (amended, redraw) => sweepResults(sweeps, latency, amended, redraw));
  return [title, results];
}

function sweepResults(sweeps, latency, query, redraw) {
  const sweep = sweeps.find(({ name }) => name === query.workload) ?? sweeps[0];
  const axis = sweep.axes.includes(query.axis) ? query.axis : sweep.axes[0];
  const metrics = metricsIn(sweep.members, latency);
  const metric = metrics.find(({ key }) => key === query.metric) ?? metrics[0];
  const choices = chooseSettings(sweep, axis, query);
  const curves = curvesOf(sweep, axis, choices);
  const rivals = rivalSettings(sweep, curves);
  const across = rivals.includes(query.across) ? query.across : rivals[0];
  const settingMenu = ([key, chosen]) =>
    menu(
      SETTING_LABELS.get(key) ?? key,
      `at.${key}`,
      [[EVERY_VALUE, "A curve each"], ...sweep.values.get(key)],
      chosen,
      redraw,
    );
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
      metricMenu(metrics, metric, redraw),
      [...choices].map(settingMenu),
      menu("Compare across", "across", rivals, across, redraw),
    ),
    card(
      `${sweep.name} by ${axis}`,
      h("p", { class: "muted caption" }, metricCaption(metric)),
      curves.length
        ? sweepFigures(sweep, curves, axis, across, metric)
        : note("No series has these settings."),
    ),
  ];
}

function sweepFigures({ members, values }, curves, axis, across, metric) {
  const last = [...SETTING_LABELS.keys()];
  const others = distinct(values.keys())
    .filter((key) => key !== axis)
    .sort((a, b) => last.indexOf(a) - last.indexOf(b));
  const fixed = others.filter((key) =>
    curves.every(({ settings }) => settings[key] === curves[0].settings[key]),
  );
  const parting = others.filter((key) => !fixed.includes(key));
  const nameOf = (curve) =>
    spellSettings(curve, parting).replace(/(^|, )target=/, "$1") || curve.settings.target;
  const steps = values.get(axis).filter((step) => curves.some(({ cells }) => cells.has(step)));
  const drawn = curves
    .map((curve) => ({ name: nameOf(curve), points: curvePoints(curve, steps, metric) }))
    .filter(({ points }) => points.length);
  const baselines = across ? baselinesOf(curves, across, metric) : new Map();
  const rowHeader = (curve) => {
    const base = baselines.get(curve);
    return [
      breakable(nameOf(curve)),
      base && base !== curve && h("small", {}, `against ${spellSettings(base, [across])}`),
    ];
  };
  const offAxis = members.filter(({ settings }) => settings[axis] === NOT_SET).length;
  return [
    fixed.length > 0 && h("p", { class: "muted fixed" }, `Fixed: ${spellSettings(curves[0], fixed)}`),
    drawn.length
      ? curvesChart(drawn, { name: axis, steps, numeric: areNumbers(axis, steps) }, metric)
      : note(`${metric.label} wasn't measured with these settings.`),
    drawn.some(({ points }) => points.slice(1).some((point) => !point.joined)) &&
      note(
        "A line breaks at a failure, and where two points were measured over a week apart or under other conditions.",
      ),
    drawn.some(({ points }) => points.some((point) => point.hollow)) && note("Hollow marks are ad hoc runs."),
    matrix(
      "The sweep's figures",
      curves,
      steps,
      (cell, curve, step) => figureCell(cell, baselines.get(curve)?.cells.get(step), metric),
      { rowsLabel: "Curve", rowHeader, columnLabel: (step) => `${axis}=${step}` },
    ),
    offAxis > 0 && note(`Left off for naming no ${axis}: ${count(offAxis, "series", "series")}.`),
    across && contrastNote(),
  ];
}

function spellSettings({ settings }, keys) {
  return keys
    .map((key) => (settings[key] === NOT_SET ? `${key} not set` : `${key}=${settings[key]}`))
    .join(", ");
}

/** A point is `joined` to the one before it only where nothing but the axis sets them apart. */
function curvePoints({ cells }, steps, metric) {
  const own = steps.filter((step) => cells.has(step));
  return own.flatMap((x, number) => {
    const [cell, before] = [cells.get(x), cells.get(own[number - 1])];
    if (!cell.figures.has(metric)) return [];
    const joined = before?.figures.has(metric) && !otherConditions(cell, before);
    const remark = remarksOn(cell).join(", ");
    return [{ x, y: cell.figures.get(metric).value, joined, hollow: cell.series.ad_hoc, remark }];
  });
}
