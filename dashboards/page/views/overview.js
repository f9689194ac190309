// The first screen: the verdict, the open findings, and whether every agent has reported.

import { link } from "../address.js";
import { command, report } from "../data.js";
import { h } from "../dom.js";
import { ago, count, dayAndTime } from "../format.js";
import { badge } from "../parts/badges.js";
import { findingCard, findingGroups, findingsTable } from "../parts/finding-card.js";
import { card, copyable, emptyState, heading, note, section } from "../parts/layout.js";
import { standingTally } from "../parts/standing.js";
import { concernsSection, isOutOfDate, verdictBanner } from "../parts/verdict.js";

const FIRST_GROUPS = 12;
const LAST_SETTLED = 5;

export function overviewView() {
  const leading = [openSection(), concernsSection()];
  if (!report.findings.some((finding) => finding.state === "open")) leading.reverse();
  return [
    verdictBanner(),
    h(
      "div",
      { class: "overview" },
      h("div", { class: "stack" }, leading, settledSection()),
      section("Agents", null, h("div", { class: "card agents" }, report.agents.map(agentRow))),
    ),
  ];
}

export function welcomeView() {
  const step = (title, text, words) =>
    card(title, null, h("p", { class: "muted" }, text), copyable(command(words)));
  return [
    heading(
      "No measurements yet",
      "After the first run, this page says whether anything got slower or wrong, and why.",
    ),
    h(
      "div",
      { class: "steps" },
      step("Try it", "Run the built-in suite. It needs no download.", "run"),
      step("Measure your model", "Give an ONNX file, a test folder or a suite.", "run model.onnx"),
      step("Bring your history", "Import latencies from CSV, Parquet or JSON Lines.", "import history.csv"),
    ),
  ];
}

function openSection() {
  const groups = findingGroups(report.findings.filter((finding) => finding.state === "open"));
  const suspected = report.findings.filter((finding) => finding.state === "suspected").length;
  const left = groups.slice(FIRST_GROUPS).flat().length;
  return section(
    "Open findings",
    report.findings.length > 0 && h("a", { href: "#/findings" }, "All findings"),
    groups.slice(0, FIRST_GROUPS).map((group) => findingCard(group)),
    !groups.length &&
      emptyState(
        "No open findings",
        h(
          "p",
          {},
          "A finding opens when a new build loses its race, an output goes wrong, or history shifts for five nights.",
        ),
      ),
    left > 0 &&
      h(
        "a",
        { class: "more", href: link(["findings"], { state: "open" }) },
        `${count(left, "more open finding")}`,
      ),
    suspected > 0 &&
      note(
        h("a", { href: link(["findings"], { state: "suspected" }) }, count(suspected, "suspected change")),
        " must hold for more nights, be larger, or lose a race, to open.",
      ),
  );
}

/** The index lists them by when they were settled, the latest first. */
function settledSection() {
  const settled = report.findings.filter(({ state }) => state !== "open" && state !== "suspected");
  const title = "Recovered, accepted or dismissed";
  return (
    settled.length > 0 &&
    section(
      title,
      settled.length > LAST_SETTLED &&
        h("a", { href: "#/findings" }, `The last ${LAST_SETTLED} of ${settled.length.toLocaleString("en")}`),
      findingsTable(title, settled.slice(0, LAST_SETTLED)),
    )
  );
}

function agentRow(agent) {
  const series = report.series.filter((one) => one.agent === agent.name && one.current);
  return h(
    "div",
    { class: "agent" },
    h(
      "div",
      { class: "tags" },
      h("a", { href: link(["series"], { agent: agent.name }) }, agent.name),
      freshnessBadge(agent),
    ),
    h(
      "p",
      {},
      agent.last_at
        ? h("span", { title: dayAndTime(agent.last_at) }, `Last result ${ago(agent.last_at)}`)
        : "No result yet",
    ),
    agent.due_at &&
      h(
        "p",
        { class: "muted" },
        `${agent.freshness === "late" ? "Was due" : "Next due"} ${dayAndTime(agent.due_at)}`,
      ),
    series.length > 0 && standingTally(series),
    h("p", { class: "muted" }, agent.hardware),
  );
}

function freshnessBadge({ freshness, last_at: lastAt }) {
  if (freshness === "late") return badge("bad", "late", "clock");
  if (freshness === "on time" && isOutOfDate()) return badge("warn", "not known", "question");
  return badge(freshness === "on time" && lastAt ? "good" : "quiet", freshness);
}
