// The samples of a series' last timed measurement, which needn't be its latest.

import { distributionChart } from "../charts/distribution.js";
import { h } from "../dom.js";
import { amount, count, day } from "../format.js";
import { icon } from "./badges.js";
import { card, emptyState, note } from "./layout.js";

export function distributionCard({ status }, { histogram, timed }) {
  return card(
    timed.is_latest ? "Latest distribution" : "An earlier distribution",
    null,
    !timed.is_latest && earlierNotice(status, timed),
    histogram
      ? [distributionChart(histogram, timed), samplesNote(histogram, timed)]
      : emptyState("No samples", h("p", {}, "Only this measurement's summary was stored.")),
  );
}

function earlierNotice(status, { at, runtime, runtime_version: version, model }) {
  const build = runtime ? `, with ${runtime} ${version} and model ${model}` : "";
  return h(
    "p",
    { class: "notice warn" },
    icon("clock"),
    h("span", {}, `The latest measurement wasn't timed (${status}). This one is from ${day(at)}${build}.`),
  );
}

function samplesNote({ counts, beyond }, timed) {
  const stored = counts.reduce((sum, runs) => sum + runs, beyond);
  return note(
    stored < timed.runs && `A sample of ${stored.toLocaleString("en")} of `,
    `${count(timed.runs, "run")} in ${count(timed.processes, "process", "processes")} on ${day(timed.at)}.`,
    beyond > 0 && ` Beyond the axis: ${count(beyond, "run")}, up to ${amount(timed.max_ms)}.`,
  );
}
