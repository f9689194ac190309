// The period that a trend shows. In the address it is the last `days`, or `from` and `to`, which are dates
// (both included) or moments such as 2026-03-12T14:30.

import { amendQuery } from "../address.js";
import { h } from "../dom.js";
import { DAY_SECONDS, isoTime } from "../format.js";
import { segments } from "./controls.js";

const SPANS = [
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "1 year"],
];
const SHORTEST_SECONDS = 3600;

/** `from` and `until` are moments, or null where the period is open. `start` and `end` are never null. */
export function periodOf(query, points) {
  const [first, last] = [points[0].at, points.at(-1).at];
  const [since, until] = [parseMoment(query.from, 0), parseMoment(query.to, DAY_SECONDS)];
  const isZoomed = (since ?? until) != null && (since ?? -Infinity) < (until ?? Infinity);
  const days = !isZoomed && spansWithin(first, last).find(([days]) => days === query.days)?.[0];
  const bounds = isZoomed
    ? { from: since, until }
    : { from: days ? last - days * DAY_SECONDS : null, until: null };
  const start = bounds.from ?? Math.min(first, bounds.until ?? first);
  return {
    ...bounds,
    ...{ first, last, start, end: bounds.until ?? Math.max(last, start), days: isZoomed ? null : days || "" },
    includes: (moment) => moment >= (bounds.from ?? -Infinity) && moment < (bounds.until ?? Infinity),
  };
}

/** Put a period in the address, in whole days if it is long, and return the query. */
export function zoomTo({ first, last }, start, end) {
  const step = stepOf(end - start);
  const spell = (moment) => isoTime(moment).slice(0, step === DAY_SECONDS ? 10 : 16);
  const until = Math.ceil(end / step) * step;
  return setPeriod(
    start > first ? spell(start) : null,
    end < last ? spell(step === DAY_SECONDS ? until - step : until) : null,
  );
}

export function spanSegments(period, redraw) {
  const pairs = [...spansWithin(period.first, period.last), ["", "All"]];
  return segments("Period", "days", pairs, period.days, () =>
    redraw(amendQuery({ from: null, to: null, rows: null })),
  );
}

/** Zooming without a mouse. It closes in on `anchor`, if that moment is in view. */
export function zoomControls(period, anchor, redraw) {
  const { first, last, start, end } = period;
  const middle = (start + end) / 2;
  const centre = anchor >= start && anchor <= end ? anchor : end >= last ? end : middle;
  const scaled = (about, factor) =>
    zoomTo(period, about + (start - about) * factor, about + (end - about) * factor);
  const moved = (seconds) => zoomTo(period, start + seconds, end + seconds);
  const stride = Math.ceil((end - start) / 2 / stepOf(end - start)) * stepOf(end - start);
  const isPart = start > first || end < last;
  const button = (label, sign, isPossible, act) =>
    h(
      "button",
      {
        type: "button",
        title: label,
        "aria-label": label,
        // A button that is `disabled` would lose the focus.
        "aria-disabled": String(!isPossible),
        "data-control": label,
        onclick: () => isPossible && redraw(act()),
      },
      sign,
    );
  return (
    first < last &&
    h(
      "div",
      { class: "toolbar compact zoom" },
      h(
        "div",
        { class: "segments", role: "group", "aria-label": "Zoom" },
        button("Earlier", "←", start > first, () => moved(-Math.min(stride, start - first))),
        button("Zoom out", "−", isPart, () => scaled(middle, 2)),
        button("Zoom in", "+", end - start > SHORTEST_SECONDS, () => scaled(centre, 0.5)),
        button("Later", "→", end < last, () => moved(Math.min(stride, last - end))),
        button("Reset", "Reset", period.days !== "", () => setPeriod(null, null)),
      ),
      datesForm(period, redraw),
    )
  );
}

function datesForm({ start, end, until }, redraw) {
  const field = (label, moment) =>
    h("input", {
      type: "date",
      "aria-label": label,
      "data-control": label,
      required: true,
      value: isoTime(moment).slice(0, 10),
    });
  const fields = [field("From", start), field("To", until == null ? end : until - 1)];
  const onsubmit = (event) => {
    event.preventDefault();
    redraw(setPeriod(...fields.map((one) => one.value).sort()));
  };
  return h(
    "form",
    { onsubmit },
    fields[0],
    "to",
    fields[1],
    h("button", { "data-control": "dates" }, "Show"),
  );
}

function setPeriod(from, to) {
  return amendQuery({ from, to, days: null, rows: null });
}

function spansWithin(first, last) {
  return SPANS.filter(([days]) => last - first > days * DAY_SECONDS);
}

function stepOf(spanSeconds) {
  return spanSeconds >= 4 * DAY_SECONDS ? DAY_SECONDS : 60;
}

/** A date alone stands for its midnight plus `offset`. */
function parseMoment(text, offset) {
  const match = /^(\d{4}-\d\d-\d\d)(T\d\d:\d\d)?$/.exec(text);
  const seconds = match && Date.parse(`${match[1]}${match[2] ?? "T00:00"}Z`) / 1000;
  return Number.isFinite(seconds) ? seconds + (match[2] ? 0 : offset) : null;
}
