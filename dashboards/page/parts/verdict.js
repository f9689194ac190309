// The verdict, as the warehouse gave it, and what stands in the way of an all-clear.

import { link, seriesLink } from "../address.js";
import { command, findSeries, report } from "../data.js";
import { h } from "../dom.js";
import { DAY_SECONDS, ago, count, dayAndTime } from "../format.js";
import { TONE_ICONS, badge, icon } from "./badges.js";
import { note, section, withCode } from "./layout.js";

const LEVEL_BADGES = {
  failing: ["bad", "Failing", "cross"],
  late: ["warn", "Late", "clock"],
  undecided: ["warn", "Undecided", "question"],
  unknown: ["warn", "Unknown", "question"],
  tolerated: ["quiet", "Tolerated", "dash"],
};
const FIRST_CONCERNS = 5;

/** Whether results that this report knows nothing of should have come by now. */
export function isOutOfDate() {
  return Date.now() / 1000 > report.verdict.holds_until;
}

export function ageNotice() {
  return (
    (isOutOfDate() || Date.now() / 1000 - report.written_at > 1.5 * DAY_SECONDS) &&
    h(
      "p",
      { class: "notice warn" },
      icon("clock"),
      h("span", {}, `This report was written ${ago(report.written_at)}. `, howToRenew()),
    )
  );
}

function howToRenew() {
  return withCode(`For the present state, run \`${command("check")}\` and \`${command("report")}\`.`);
}

/** Why the checks that passed say nothing of the latest results, if they don't. */
export function gateCaveat() {
  if (!report.verdict.is_checked)
    return `Results have come in since these checks. To judge them, run \`${command("check")}\`.`;
  const isUnread = (series) => series.ad_hoc || series.status === "excluded";
  return report.series.every(isUnread) && "The gate had nothing to judge: it skips ad hoc and excluded runs.";
}

export function verdictBanner() {
  const { tone, title, summary, holds_until } = report.verdict;
  const banner = (shownTone, iconName, ...parts) =>
    h(
      "header",
      { class: `verdict ${shownTone}` },
      h("span", { class: "verdict-mark" }, icon(iconName)),
      h("div", {}, parts),
    );
  if (isOutOfDate())
    return banner(
      "warn",
      "clock",
      h("h1", {}, "This report is out of date"),
      h(
        "p",
        {},
        `Newer results were due by ${dayAndTime(holds_until)}, so the nightly service may be down. `,
        howToRenew(),
      ),
      h("p", {}, `This report was written ${ago(report.written_at)}, and said then: ${title}.`),
    );
  const failed = report.checks.filter((check) => check.outcome !== "passed").length;
  const gate = failed
    ? `${failed} of ${count(report.checks.length, "check")} did not pass`
    : report.checks.length > 0 && !gateCaveat() && `All ${count(report.checks.length, "check")} passed`;
  return [
    ageNotice(),
    banner(
      tone,
      TONE_ICONS[tone],
      h("h1", {}, title),
      h("p", {}, summary, " ", gate && [h("a", { href: "#/checks" }, gate), "."]),
    ),
  ];
}

/** Every concern but the open findings, which have cards of their own. A few of each level show at first. */
export function concernsSection() {
  const { concerns, concerns_left_off: leftOff } = report.verdict;
  const levels = Object.keys(LEVEL_BADGES).map((level) => concerns.filter((one) => one.level === level));
  const first = levels.flatMap((all) => all.slice(0, FIRST_CONCERNS));
  const rest = levels.flatMap((all) => all.slice(FIRST_CONCERNS));
  const list = (items) => h("ul", { class: "card concerns" }, items.map(concernItem));
  return (
    concerns.length > 0 &&
    section(
      "In the way of an all-clear",
      null,
      list(first),
      rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length.toLocaleString("en")} more`), list(rest)),
      leftOff > 0 && note(withCode(`Another ${leftOff} are left off. \`${command("check --json")}\` has them all.`)),
    )
  );
}

function concernItem({ level, text, finding_id: id, series: key }) {
  const series = key && findSeries(...key);
  const href = id ? link(["findings", id]) : series && seriesLink(series);
  return h(
    "li",
    {},
    badge(...LEVEL_BADGES[level]),
    h("p", {}, href ? h("a", { href }, text) : withCode(text)),
  );
}
