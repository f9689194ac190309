// A finding: one sentence, its evidence, and the command for the next step.

import { link } from "../address.js";
import { h } from "../dom.js";
import { amount, bounds, count, day, difference, sizeOf } from "../format.js";
import { groupBy } from "../lists.js";
import { findingBadge, findingTone } from "./badges.js";
import { copyable, note, withCode } from "./layout.js";
import { remedyOf } from "./remedy.js";
import { sparkline } from "./sparkline.js";
import { table } from "./table.js";
import { triageForm } from "./triage.js";

export function findingLink(finding) {
  return link(["findings", finding.id]);
}

/** Findings that changed together, each group at the place of its worst. */
export function findingGroups(findings) {
  return [...groupBy(findings, (f) => `${f.group ?? f.id} ${f.kind} ${f.state}`).values()];
}

export function findingCard([finding, ...others], { onItsPage = false } = {}) {
  const needsAction = ["open", "suspected"].includes(finding.state);
  return h(
    "article",
    { class: `card finding ${findingTone(finding)}` },
    h(
      "div",
      { class: "finding-text" },
      h(
        "div",
        { class: "tags" },
        findingBadge(finding),
        finding.new && h("span", { class: "tag" }, "New"),
        h("span", { class: "muted id" }, finding.id),
      ),
      h(
        "p",
        { class: "sentence" },
        onItsPage ? emphasised(finding) : h("a", { href: findingLink(finding) }, emphasised(finding)),
      ),
      h(
        "ul",
        { class: "evidence" },
        evidenceOf(finding).map((item) => item && h("li", {}, item)),
      ),
      remedyOf(finding),
      finding.note && h("p", { class: "muted" }, `Note: ${finding.note}`),
    ),
    h(
      "div",
      { class: "finding-size" },
      sizeOf(finding) && h("strong", {}, sizeOf(finding)),
      !onItsPage &&
        finding.series &&
        finding.metric === "median_ms" &&
        needsAction &&
        sparkline(finding.series),
    ),
    needsAction && copyable(finding.next_step),
    finding.advice && note(withCode(finding.advice)),
    others.length > 0 && companions(finding.group, others),
    triageForm(finding, others, onItsPage),
  );
}

/** The claim in bold, and its cause, which follows a colon, in plain type. */
function emphasised({ sentence, workload }) {
  const colon = sentence.indexOf(": ", workload.length);
  return colon < 0
    ? h("strong", {}, sentence)
    : [h("strong", {}, sentence.slice(0, colon)), sentence.slice(colon)];
}

/** Findings a line each, the latest first. */
export function findingsTable(name, findings) {
  const columns = [
    { label: "Since", key: "narrow", cell: (finding) => day(finding.since) },
    { label: "State", key: "narrow", cell: findingBadge },
    {
      label: "Finding",
      key: "wide",
      cell: (finding) => h("a", { href: findingLink(finding) }, finding.sentence),
    },
  ];
  return table(
    name,
    columns,
    findings.toSorted((a, b) => b.since - a.since),
  );
}

function evidenceOf(finding) {
  const { unit, low, high } = finding;
  const ends = () => (finding.by_difference ? `${difference(low)} to ${difference(high, unit)}` : bounds(finding));
  const interval = low != null && high != null ? `, 95% interval ${ends()}` : "";
  return [
    `Cause: ${finding.cause}`,
    finding.evidence !== "budget" &&
      finding.before != null &&
      finding.after != null &&
      `${amount(finding.before, unit)} → ${amount(finding.after, unit)}`,
    {
      race: `Raced${interval}`,
      answers: `On the same examples${interval}`,
      history: `From history${interval}`,
    }[finding.evidence],
    `Agent ${finding.agent}`,
    finding.recovered_at && `Recovered ${day(finding.recovered_at)}`,
  ];
}

function companions(group, others) {
  return h(
    "details",
    {},
    h("summary", {}, `${count(others.length, "more finding")} in group `, h("span", { class: "id" }, group)),
    h(
      "ul",
      { class: "companions" },
      others.map((other) => h("li", {}, h("a", { href: findingLink(other) }, other.sentence))),
    ),
  );
}
