// How far a series' latest measurement speaks for the present.

import { DAY_SECONDS } from "../format.js";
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
  return [series.status, series.ad_hoc && "ad hoc", staleness(series)].filter(Boolean).join(", ");
}

/** Only a fresh result of a suite's own run is green. */
export function standingBadge(series, text = standingText(series)) {
  const stale = staleness(series);
  if (series.status !== "ok" || !(stale || series.ad_hoc)) return statusBadge(series, text);
  return badge(stale === "late" ? "warn" : "quiet", text, stale ? "clock" : "check");
}
