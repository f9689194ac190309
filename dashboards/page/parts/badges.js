// Statuses and states. Each has a word and a shape as well as a colour.

import { isFailing } from "../data.js";
import { h, svg } from "../dom.js";
import { words } from "../format.js";

const ICON_PATHS = {
  check: "M3 8.5l3.2 3.2L13 4.8",
  cross: "M4 4l8 8M12 4l-8 8",
  up: "M8 13V3.5M3.8 7.5L8 3.2l4.2 4.3",
  down: "M8 3v9.5M3.8 8.5L8 12.8l4.2-4.3",
  alert: "M8 3v6M8 12.6v.1",
  clock: "M8 5v3.3l2 1.3M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0",
  dash: "M4 8h8",
  question: "M5.5 5.5a2.5 2.5 0 1 1 3.7 2.2C8.4 8.2 8 8.7 8 9.5M8 12.8v.1",
};
const KIND_ICONS = { wrong_output: "cross", broken: "cross", stale: "clock" };
export const TONE_ICONS = { good: "check", bad: "cross", warn: "alert", quiet: "dash" };

export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: ICON_PATHS[name] }),
  );
}

export function badge(tone, text, iconName = TONE_ICONS[tone]) {
  return h("span", { class: `badge ${tone}` }, icon(iconName), text);
}

export function statusBadge(measurement, text = measurement.status) {
  if (measurement.status === "ok") return badge("good", text);
  if (measurement.status === "unvalidated") return badge("warn", text, "question");
  return badge(isFailing(measurement) ? "bad" : "quiet", text);
}

export function findingTone({ kind, state }) {
  if (state === "suspected") return "warn";
  if (state !== "open") return "quiet";
  return kind === "improvement" ? "good" : "bad";
}

/** What a search may call a finding: as its badge does, or as the JSON does. */
export function findingWords({ kind, state, cause, metric, new: isNew }) {
  return [kind, words(kind), state, cause, metric, isNew ? "new" : ""].join(" ");
}

export function findingBadge(finding) {
  const { kind, state, before, after } = finding;
  const way = after > before ? "up" : "down";
  const iconName = kind === "regression" || kind === "improvement" ? way : (KIND_ICONS[kind] ?? "alert");
  return badge(findingTone(finding), words(state === "open" ? kind : `${kind}, ${state}`), iconName);
}
