// The results of the data-quality checks, which are the gate.

import { seriesLink } from "../address.js";
import { command, report } from "../data.js";
import { h } from "../dom.js";
import { count, dayAndTime, words } from "../format.js";
import { badge, icon } from "../parts/badges.js";
import { copyable, emptyState, heading, withCode } from "../parts/layout.js";
import { table } from "../parts/table.js";
import { gateCaveat, isOutOfDate } from "../parts/verdict.js";

const OUTCOME_TONES = { failed: "bad", broken: "warn", passed: "good" };

export function checksView() {
  if (!report.checks.length) {
    return [
      heading("Data quality", "The checks that gate each night."),
      emptyState("The warehouse hasn't been checked yet", copyable(command("check"))),
    ];
  }
  const order = Object.keys(OUTCOME_TONES);
  const caveat = gateCaveat();
  const tones = caveat || isOutOfDate() ? { ...OUTCOME_TONES, passed: "quiet" } : OUTCOME_TONES;
  return [
    heading(
      "Data quality",
      `The checks that gate each night, as of ${dayAndTime(report.checks[0].checked_at)}. A broken check is one that couldn't run.`,
    ),
    caveat && h("p", { class: "notice warn" }, icon("question"), h("span", {}, withCode(caveat))),
    table(
      "Checks",
      [
        {
          label: "Result",
          key: "narrow",
          cell: (check) => badge(tones[check.outcome], check.outcome),
        },
        { label: "Check", key: "wide", cell: describeCheck },
        {
          label: "Recent checks",
          numeric: true,
          cell: (check) => `${check.passes} of ${check.times} passed`,
        },
      ],
      report.checks.toSorted((a, b) => order.indexOf(a.outcome) - order.indexOf(b.outcome)),
    ),
  ];
}

function describeCheck(check) {
  const item = ({ name, series }) =>
    h("li", {}, series == null ? name : h("a", { href: seriesLink(report.series[series]) }, name));
  return [
    h("strong", {}, words(check.name)),
    h("p", { class: "muted" }, check.outcome !== "passed" && "Expected: ", check.description),
    check.detail && h("p", { class: "reason" }, withCode(check.detail)),
    check.series.length > 0 &&
      h(
        "details",
        { open: check.series.length <= 5 },
        h("summary", {}, count(check.series.length, "series", "series")),
        h("ul", { class: "companions" }, check.series.map(item)),
      ),
  ];
}
