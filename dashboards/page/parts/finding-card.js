// A finding: one sentence, its evidence, and the command for the next step.

import { link } from "../address.js";
import { report } from "../data.js";
import { h } from "../dom.js";
import { amount, bounds, count, day, difference, sizeOf } from "../format.js";
import { groupBy } from "../lists.js";
import { findingBadge, findingTone } from "./badges.js";
import { copyable, note, withCode } from "./layout.js";
import { remedyOf } from "./remedy.js";
import { sparkline } from "./sparkline.js";
import { table } from "./table.js";
import { triageForm } from "./triage.js";

const NAMED_COMPANIONS = 4;

export function findingLink(finding) {
  return link(["findings", finding.id]);
}

/** Findings that changed together, each group at the place of its worst. */
export function findingGroups(findings) {
  return [...groupBy(findings, groupKey).values()];
}

/** A finding, and then the others of its group. */
export function groupOf(finding) {
  return [
    finding,
    ...report.findings.filter((other) => other !== finding && groupKey(other) === groupKey(finding)),
  ];
}

function groupKey({ group, id, kind, state }) {
  return `${group ?? id} ${kind} ${state}`;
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
        newTag(finding),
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
      triageNote(finding),
    ),
    h(
      "div",
      { class: "finding-size" },
      sizeOf(finding) && h("strong", {}, sizeOf(finding)),
      !onItsPage &&
        needsAction &&
        finding.series &&
        finding.after != null &&
        sparkline(finding.series, finding.metric),
    ),
    needsAction && copyable(finding.next_step),
    finding.advice && note(withCode(finding.advice)),
    others.length > 0 && companions(finding, others),
    triageForm(finding, onItsPage ? [] : others, onItsPage),
  );
}

/** The claim in bold, and its cause, which follows a colon, in plain type. */
function emphasised({ sentence, workload }) {
  const colon = sentence.indexOf(": ", workload.length);
  return colon < 0
    ? h("strong", {}, sentence)
    : [h("strong", {}, sentence.slice(0, colon)), sentence.slice(colon)];
}

/** Findings a line each. */
export function findingsTable(name, findings) {
  const columns = [
    { label: "Since", key: "narrow", cell: (finding) => day(finding.since) },
    { label: "State", key: "narrow", cell: findingBadge },
    {
      label: "Finding",
      key: "wide",
      cell: (finding) => [h("a", { href: findingLink(finding) }, finding.sentence), triageNote(finding)],
    },
  ];
  return table(name, columns, findings);
}

function evidenceOf(finding) {
  const { unit, low, high } = finding;
  const ends = () =>
    finding.by_difference ? `${difference(low)} to ${difference(high, unit)}` : bounds(finding);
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

function newTag(finding) {
  return finding.new && h("span", { class: "tag" }, "New");
}

function triageNote({ note }) {
  return note && h("p", { class: "muted triage-note" }, `Note: ${note}`);
}

/** The rest of a group. Those that are new or have a note of their own come first. */
function companions(first, others) {
  const hasOwnNote = ({ note }) => Boolean(note) && note !== first.note;
  const ranked = others.toSorted((a, b) => b.new - a.new || hasOwnNote(b) - hasOwnNote(a));
  const item = (other) =>
    h(
      "li",
      {},
      h("a", { href: findingLink(other), title: other.sentence }, `${other.workload} on ${other.target}`),
      other.agent !== first.agent && h("span", { class: "muted" }, `agent ${other.agent}`),
      sizeOf(other) && h("span", {}, sizeOf(other)),
      newTag(other),
      hasOwnNote(other) && triageNote(other),
    );
  const list = (members) => h("ul", { class: "members" }, members.map(item));
  const folded = ranked.slice(NAMED_COMPANIONS);
  const fresh = folded.filter((other) => other.new).length;
  return h(
    "div",
    { class: "group" },
    note(`${count(others.length, "more finding")} in group `, h("span", { class: "id" }, first.group), ":"),
    list(ranked.slice(0, NAMED_COMPANIONS)),
    folded.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, `${count(folded.length, "other")}${fresh ? `, ${fresh} new` : ""}`),
        list(folded),
      ),
  );
}
