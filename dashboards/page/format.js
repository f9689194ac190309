// Numbers, times and names as text. Moments are seconds since 1970, and are shown in UTC.

export const DAY_SECONDS = 86400;

const THREE_DIGITS = new Intl.NumberFormat("en", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const DATE = new Intl.DateTimeFormat("en-GB", {
  day: "numeric",
  month: "short",
  year: "numeric",
  timeZone: "UTC",
});

export function metricLabel({ name, title }) {
  // A sentence says "latency", but a menu has several.
  if (name === "median_ms") return "Median latency";
  const label = title ? title[0].toUpperCase() + title.slice(1) : name;
  return label.replace(/^P(?=\d)/, "p");
}

export function figure(value) {
  if (value === 0) return "0";
  return Math.abs(value) >= 1000 ? WHOLE.format(value) : THREE_DIGITS.format(value);
}

export function amount(value, unit = "ms") {
  return value == null ? "–" : `${figure(value)}\u00a0${unit}`.trimEnd();
}

export function count(number, one, many = `${one}s`) {
  return `${WHOLE.format(number)} ${number === 1 ? one : many}`;
}

/** A ratio of new over old: `+12%` or `−3.1%`, and `5.6×` from double upwards. */
export function change(ratio, { precise = false } = {}) {
  if (ratio >= 2) return times(ratio);
  const percent = Math.abs(ratio - 1) * 100;
  const sign = percent < 0.05 ? "" : ratio > 1 ? "+" : "−";
  return `${sign}${percent.toFixed(precise || percent < 9.95 ? 1 : 0)}%`;
}

/** The bounds on a ratio. A race's are often less than a whole percent apart. */
export function bounds({ low, high }) {
  return `${change(low, { precise: true })} to ${change(high, { precise: true })}`;
}

export function difference(value, unit = "") {
  return `${value < 0 ? "−" : value > 0 ? "+" : ""}${amount(Math.abs(value), unit)}`;
}

/** A finding's size, as a ratio or as a difference in its metric's unit. */
export function sizeOf({ by_difference, before, after, unit, ratio }) {
  return by_difference ? difference(after - before, unit) : ratio && change(ratio);
}

/** A metric's latest value against its usual one. */
export function changeSinceUsual({ value, usual, unit, by_difference }) {
  if (usual == null) return "–";
  return by_difference || usual <= 0 || value <= 0 ? difference(value - usual, unit) : change(value / usual);
}

export function times(ratio) {
  return `${figure(ratio)}×`;
}

export function errorSize(value) {
  if (value == null) return "–";
  return typeof value === "string" || value === 0 ? String(value) : value.toExponential(1);
}

export function day(moment) {
  return DATE.format(moment * 1000);
}

export function isoTime(moment) {
  return new Date(moment * 1000).toISOString().slice(0, 19);
}

export function dayAndTime(moment) {
  return `${day(moment)}, ${isoTime(moment).slice(11, 16)}\u00a0UTC`;
}

export function ago(moment) {
  const minutes = Math.floor((Date.now() / 1000 - moment) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${count(minutes, "minute")} ago`;
  if (minutes < 48 * 60) return `${count(Math.floor(minutes / 60), "hour")} ago`;
  return `${count(Math.floor(minutes / 60 / 24), "day")} ago`;
}

/** `wrong_output` as `Wrong output`. */
export function words(identifier) {
  return identifier[0].toUpperCase() + identifier.slice(1).replaceAll("_", " ");
}
