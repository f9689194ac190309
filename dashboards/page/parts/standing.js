// How far a series' latest measurement speaks for the present.

import { isFailing } from "../data.js";
import { h } from "../dom.js";
import { DAY_SECONDS } from "../format.js";
import { groupBy } from "../lists.js";
import { badge, statusBadge } from "./badges.js";

// Over a week, so that a weekly suite's figures aren't old.
export const OLD_AFTER_SECONDS = 8 * DAY_SECONDS;

/** `late` once a newer result is overdue, else `old` after a week. The reader's clock decides. */
export function staleness({ at, late_at: lateAt }) {
  const now = Date.now() / 1000;
  return now > lateAt ? "late" : now - at > OLD_AFTER_SECONDS ? "old" : null;
}

/** The status with whatever qualifies it, as in `ok, ad hoc` or `ok, late`. */
export function standingText(series) {
  const origin = series.imported ? "imported" : series.ad_hoc && "ad hoc";
  const age = series.current ? staleness(series) : "left its suite";
  return [series.status, origin, age].filter(Boolean).join(", ");
}

/** Only a fresh, validated result of a suite's own run is green. */
export function earnsGreen(series) {
  return standingText(series) === "ok";
}

export function standingBadge(series, text = standingText(series)) {
  const stale = staleness(series);
  if (series.status !== "ok" || earnsGreen(series)) return statusBadge(series, text);
  return badge(stale === "late" ? "warn" : "quiet", text, stale ? "clock" : "dash");
}

/** A badge that counts the series of each standing, the commonest first. */
export function standingTally(allSeries) {
  const tally = [...groupBy(allSeries, standingText)].sort(([, a], [, b]) => b.length - a.length);
  return h(
    "p",
    { class: "tags tally" },
    tally.map(([standing, all]) =>
      standingBadge(all.find(isFailing) ?? all[0], `${all.length.toLocaleString("en")} ${standing}`),
    ),
  );
}
