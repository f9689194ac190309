// One cell's figure against another's, claiming no more than the two measurements can show.

import { h } from "../dom.js";
import { DAY_SECONDS, amount, change, count, difference, times } from "../format.js";
import { badge } from "./badges.js";
import { OLD_AFTER_SECONDS } from "./standing.js";

// Identical processes differ by up to this share, so a smaller gap between measurements proves nothing.
const NOISE_SHARE = 0.1;

export function contrast(cell, base, metric) {
  const [ours, theirs] = [cell.figures.get(metric), base?.figures.get(metric)];
  if (!ours || !theirs || cell === base) return null;
  const hedged = (text) => h("span", { class: "contrast muted" }, text);
  if (ranOtherModel(cell, base)) return hedged("other model or settings");
  const isQuality = metric === cell.quality;
  if (isQuality && cell.data_id !== base.data_id) return hedged("scored on other data");
  const gap = gapBetween(ours.value, theirs.value, metric, isQuality ? 0 : NOISE_SHARE);
  if (gap.isSmall) return hedged(`similar (${gap.change})`);
  const isHigher = ours.value > theirs.value;
  const isBetter = isHigher === (metric.better === "higher");
  const claim = `${gap.size} ${comparatives(metric)[isBetter ? 0 : 1]}`;
  const overlap = ours.low <= theirs.high && theirs.low <= ours.high;
  const doubt = overlap ? "intervals overlap" : !isQuality && otherConditions(cell, base);
  if (doubt) return hedged(`perhaps ${claim} (${doubt})`);
  return h("span", { class: "contrast" }, badge(isBetter ? "good" : "warn", claim, isHigher ? "up" : "down"));
}

/** Two workloads may differ in their models on purpose, but one workload's cells must share theirs. */
export function ranOtherModel(cell, other) {
  return cell.series.workload === other.series.workload && cell.model !== other.model;
}

/** What, beyond their names, sets two cells apart, if anything does. */
export function otherConditions(cell, other) {
  const [ours, theirs] = [cell.series, other.series];
  const differ = (a, b) => Boolean(a && b) && a !== b;
  const sameTarget = ours.target === theirs.target;
  const hardware = ["processor", ...(sameTarget ? ["device_name"] : [])];
  if (ours.agent === theirs.agent && hardware.some((key) => differ(cell[key], other[key])))
    return "other hardware";
  // One series' releases can only have followed each other.
  if (ours === theirs) return null;
  const seconds = Math.abs(cell.at - other.at);
  if (seconds > OLD_AFTER_SECONDS) return `${count(Math.round(seconds / DAY_SECONDS), "day")} apart`;
  if (sameTarget && differ(ours.runtime_version, theirs.runtime_version)) return "other release";
  return ours.ad_hoc !== theirs.ad_hoc ? "one run is ad hoc" : null;
}

function gapBetween(value, base, { compare, min_change: least = 0, min_amount: leastAmount, unit }, noise) {
  const [distance, larger] = [Math.abs(value - base), Math.max(Math.abs(value), Math.abs(base))];
  const share = Math.max(noise, least);
  if (compare === "ratio" && value > 0 && base > 0) {
    const ratio = larger / Math.min(value, base);
    const isSmall = ratio < 1 + share || distance < leastAmount || !distance;
    return { isSmall, size: times(ratio), change: change(value / base) };
  }
  const limit = compare === "difference" && least ? least : share * larger;
  return {
    isSmall: distance < Math.max(limit, leastAmount) || !distance,
    size: amount(distance, unit),
    change: difference(value - base, unit),
  };
}

function comparatives({ unit, better }) {
  const isSpeed = better === "lower" ? unit === "ms" : unit.endsWith("/s");
  return isSpeed ? ["faster", "slower"] : ["better", "worse"];
}
