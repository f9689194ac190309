// A cell of Compare or Sweeps: its figure, how that stands to a baseline's, and whatever qualifies it.

import { seriesLink } from "../address.js";
import { isTimed } from "../data.js";
import { h } from "../dom.js";
import { amount, count, day, dayAndTime, figure } from "../format.js";
import { statusBadge } from "./badges.js";
import { contrast, ranOtherModel } from "./contrast.js";
import { menu } from "./controls.js";
import { note } from "./layout.js";
import { absent } from "./matrix.js";
import { staleness } from "./standing.js";

export function figureCell(cell, base, metric) {
  const { series, status, quality } = cell;
  const shown = cell.figures.get(metric);
  if (!shown && isTimed(status)) return absent();
  const remarks = remarksOn(cell).join(", ");
  const failures = shown ? Object.entries(cell.failures ?? {}) : [];
  return h(
    "a",
    { class: "cell", href: seriesLink(series), title: cellTitle(cell, shown, metric) },
    shown
      ? [h("span", { class: "figure" }, amount(shown.value, metric.unit)), contrast(cell, base, metric)]
      : statusBadge({ ...series, status }),
    quality && quality !== metric && qualityLine(cell, base),
    remarks && h("small", { class: "remarks" }, remarks),
    failures.length > 0 &&
      h(
        "span",
        { class: "failures" },
        failures.map(([failure, nights]) =>
          statusBadge({ ...series, status: failure }, `${nights} ${failure}`),
        ),
      ),
  );
}

export function remarksOn({ series, status, version }) {
  const ofLatest = version ? [] : [series.ad_hoc && "ad hoc", staleness(series) && `as of ${day(series.at)}`];
  return [status === "unvalidated" && status, ...ofLatest].filter(Boolean);
}

export function metricMenu(metrics, chosen, redraw) {
  const pairs = metrics.map(({ key, label }) => [key, label]);
  return menu("Metric", "metric", pairs, chosen.key, redraw);
}

/** `Load time (ms), lower is better` */
export function metricCaption({ label, unit, better }) {
  return `${label}${unit ? ` (${unit})` : ""}, ${better} is better`;
}

export function contrastNote() {
  return note(
    "These were measured apart, not raced. A gap that noise could make is similar, and “perhaps” gives a reason for doubt. ",
    h("code", {}, "nightlap compare"),
    " settles a close call.",
  );
}

function qualityLine(cell, base) {
  const { quality } = cell;
  const { value } = cell.figures.get(quality);
  const moved = base && !ranOtherModel(cell, base) && base.figures.get(quality)?.value !== value;
  return h(
    "span",
    { class: "quality" },
    h("small", {}, `${quality.name} ${amount(value, quality.unit)}`),
    moved && contrast(cell, base, quality),
  );
}

function cellTitle({ series, version, measurements, at }, shown, { unit }) {
  return [
    shown?.low != null && `95%: ${figure(shown.low)} to ${amount(shown.high, unit)}`,
    measurements ? `From ${count(measurements, "measurement")}, up to ${day(at)}` : dayAndTime(at),
    !version && series.reason,
  ]
    .filter(Boolean)
    .join("\n");
}
