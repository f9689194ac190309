// A sweep is a workload under all of its settings. One is the axis, and the others choose the curves.

import { distinct, groupBy, naturally } from "./lists.js";

export const EVERY_VALUE = "*";
/** The value of a setting that a series doesn't name. It matches no value that another series does name. */
export const NOT_SET = "(not set)";
const MOST_CURVES = 6;
// What a reader most often wants side by side, in order.
const RIVAL_SETTINGS = ["form", "target", "agent"];

/** Each workload that has a setting to sweep. Its `members` are cells, each with a value for every setting. */
export function findSweeps(cells) {
  const families = groupBy(
    cells.filter((cell) => cell.series.sweep),
    (cell) => cell.series.sweep.workload,
  );
  return [...families]
    .map(([name, own]) => sweepOf(name, withSettings(own)))
    .filter((sweep) => sweep.axes.length)
    .sort((a, b) => naturally(a.name, b.name));
}

function withSettings(cells) {
  const named = cells.map((cell) => cell.series.sweep.settings);
  const unset = Object.fromEntries(distinct(named.flatMap(Object.keys)).map((key) => [key, NOT_SET]));
  const kinds = (keyOf) => new Set(named.map(keyOf)).size;
  // Where each target has its own agent, choosing one chooses the other, so they are one setting.
  const asOne =
    kinds((s) => s.agent) > 1 && kinds((s) => s.target) === kinds((s) => `${s.target}\n${s.agent}`);
  return cells.map((cell, number) => {
    const { agent, ...settings } = { ...unset, ...named[number] };
    const place = asOne ? { target: `${settings.target} on ${agent}` } : { agent };
    return { ...cell, settings: { ...settings, ...place } };
  });
}

function sweepOf(name, members) {
  const rank = (key) => (RIVAL_SETTINGS.includes(key) ? RIVAL_SETTINGS.indexOf(key) : RIVAL_SETTINGS.length);
  const keys = Object.keys(members[0].settings).sort((a, b) => rank(a) - rank(b));
  const values = new Map(keys.map((key) => [key, valuesOf(members, key)]));
  const named = (key) => values.get(key).filter((value) => value !== NOT_SET);
  const merit = (key) => {
    const { length } = longestCurve(members, key);
    return length + (length > 1 && areNumbers(key, named(key)) ? 1000 : 0);
  };
  const axes = distinct(keys).filter((key) => key !== "target" && key !== "agent" && named(key).length > 1);
  return { name, members, values, axes: axes.sort((a, b) => merit(b) - merit(a)) };
}

/** In the order of an axis. The first is the one that others are compared with, so `native` leads. */
function valuesOf(members, key) {
  const all = distinct(members.map(({ settings }) => settings[key]));
  const leading = [NOT_SET, ...(key === "form" ? ["native"] : [])].filter((value) => all.includes(value));
  const rest = all.filter((value) => !leading.includes(value));
  return [...leading, ...(areNumbers(key, rest) ? rest.sort((a, b) => a - b) : rest)];
}

/** The version 1.10 looks like a number, but comes after 1.9. */
export function areNumbers(key, values) {
  return !key.endsWith("version") && values.every((value) => value.trim() && Number.isFinite(Number(value)));
}

/** The items in groups whose settings differ in `key` alone. */
function differingIn(items, key) {
  return [...groupBy(items, ({ settings }) => JSON.stringify({ ...settings, [key]: null })).values()];
}

/** The members of each curve that these choices leave. */
function chosenGroups(members, axis, choices = new Map()) {
  const isChosen = ({ settings }) =>
    settings[axis] !== NOT_SET &&
    [...choices].every(([key, value]) => value === EVERY_VALUE || settings[key] === value);
  return differingIn(members.filter(isChosen), axis);
}

/** A suite's sweeps needn't fill a grid, so some choices have more points than others. */
function longestCurve(members, axis, choices) {
  return chosenGroups(members, axis, choices).reduce((a, b) => (b.length > a.length ? b : a), []);
}

/** For each other setting that varies: the reader's choice, else every value while the chart stays legible. */
export function chooseSettings({ members, values }, axis, query) {
  const others = [...values.keys()].filter((key) => key !== axis && values.get(key).length > 1);
  const asked = new Map(
    others
      .map((key) => [key, query[`at.${key}`]])
      .filter(([key, value]) => value === EVERY_VALUE || values.get(key).includes(value)),
  );
  const usual = longestCurve(members, axis, asked)[0] ?? longestCurve(members, axis)[0];
  const choices = new Map(others.map((key) => [key, asked.get(key) ?? usual.settings[key]]));
  for (const key of others.filter((other) => !asked.has(other))) {
    const wider = new Map([...choices, [key, EVERY_VALUE]]);
    if (chosenGroups(members, axis, wider).length <= MOST_CURVES) choices.set(key, EVERY_VALUE);
  }
  return choices;
}

/** Each curve has its `settings`, and `cells` by their value of the axis. Rivals come next to each other. */
export function curvesOf({ members, values }, axis, choices) {
  const others = [...values.keys()].filter((key) => key !== axis).reverse();
  const place = (curve, key) => values.get(key).indexOf(curve.settings[key]);
  return chosenGroups(members, axis, choices)
    .map((group) => ({
      settings: { ...group[0].settings, [axis]: null },
      cells: new Map(group.map((cell) => [cell.settings[axis], cell])),
    }))
    .sort((a, b) => others.reduce((order, key) => order || place(a, key) - place(b, key), 0));
}

/** The settings that two curves differ in while all else is equal, which is when a ratio means something. */
export function rivalSettings({ values }, curves) {
  return [...values.keys()].filter((key) => differingIn(curves, key).length < curves.length);
}

/** For each curve, the first that has this metric of those that differ from it in `key` alone. */
export function baselinesOf(curves, key, metric) {
  const isMeasured = ({ cells }) => [...cells.values()].some((cell) => cell.figures.has(metric));
  return new Map(
    differingIn(curves, key).flatMap((rivals) => rivals.map((curve) => [curve, rivals.find(isMeasured)])),
  );
}
