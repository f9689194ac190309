// Every finding, past ones too.

import { command, report } from "../data.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { distinct, matches } from "../lists.js";
import { findingWords } from "../parts/badges.js";
import { filterMenu, liveRegion, paged, searchBox, toolbar } from "../parts/controls.js";
import { findingCard, findingGroups } from "../parts/finding-card.js";
import { emptyState, heading, note } from "../parts/layout.js";

const FINDING_FILTERS = ["state", "kind", "cause", "agent"];

export function findingsView(query) {
  const title = heading(
    "Findings",
    "Every change that was found, worst first. Only open findings alert or fail the gate.",
  );
  if (!report.findings.length) {
    return [
      title,
      emptyState(
        "Nothing has been found",
        h("p", {}, "A change of speed, a wrong output or a silent agent will be listed here."),
      ),
    ];
  }
  const [results, redraw] = liveRegion(query, findingResults);
  const menus = FINDING_FILTERS.map((key) =>
    filterMenu(words(key), key, distinct(report.findings.map((finding) => finding[key])), query, redraw),
  );
  return [
    title,
    toolbar(searchBox("Workload, kind, state, version, note or id", query, redraw), menus),
    results,
  ];
}

function findingResults(query, redraw) {
  const found = report.findings.filter(
    (finding) =>
      FINDING_FILTERS.every((key) => !query[key] || finding[key] === query[key]) &&
      matches(
        query.search,
        finding.sentence,
        findingWords(finding),
        finding.workload,
        finding.agent,
        finding.id,
        finding.group,
        finding.note,
      ),
  );
  const [groups, more] = paged(findingGroups(found), query, redraw, 30);
  return [
    h("p", { class: "muted", role: "status" }, count(found.length, "finding")),
    groups.map((group) => findingCard(group)),
    !found.length &&
      emptyState("No finding matches", h("a", { href: "#/findings" }, "Clear the search and filters")),
    more,
    report.findings_left_off > 0 &&
      note(
        `${count(report.findings_left_off, "older finding")} left off. List them with `,
        h("code", {}, command("findings --all")),
        ".",
      ),
  ];
}
