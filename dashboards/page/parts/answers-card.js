// How each new build's answers compared with the earlier ones, and which examples it lost.

import { h } from "../dom.js";
import { count, day, dayAndTime } from "../format.js";
import { badge } from "./badges.js";
import { card, copyable, note } from "./layout.js";
import { table } from "./table.js";

const QUALITY_TONES = { worse: "bad", better: "good", same: "quiet", inconclusive: "warn" };

/** The comparison behind `finding`, or else the latest of a suite's own runs, is given in full. */
export function answersCard(comparisons, finding) {
  if (!comparisons.length) return null;
  const own = comparisons.filter((one) => finding && one.finding === finding.id);
  const latest = comparisons.find((one) => !one.ad_hoc) ?? comparisons[0];
  const leading = own.find((one) => one.alarming) ?? own[0] ?? latest;
  const mark = (one) => (one.ad_hoc ? ", ad hoc" : "");
  const columns = [
    { label: "Measured", key: "narrow", cell: (one) => dayAndTime(one.at) + mark(one) },
    { label: "Answers", key: "narrow", cell: answersResult },
    { label: "Quality", key: "narrow", cell: qualityResult },
    {
      label: "Against",
      key: "wide",
      cell: (one) => h("details", {}, h("summary", {}, one.against), comparisonInFull(one)),
    },
  ];
  const others = comparisons.filter((one) => one !== leading);
  return card(
    "Answers",
    h("span", { class: "muted" }, `${day(leading.at)}${mark(leading)}, against ${leading.against}`),
    h("p", { class: "tags" }, answersResult(leading), qualityResult(leading)),
    comparisonInFull(leading),
    others.length > 0 && table("Other comparisons of answers", columns, others),
  );
}

function answersResult({ answers, quality, alarming, model_only: modelOnly }) {
  if (!answers) return (alarming || !quality) && badge("warn", "not compared", "question");
  if (answers.verdict === "same")
    return modelOnly ? badge("warn", "same answers, runtime not compared", "question") : badge("good", "same answers");
  const share = `${answers.changed.toLocaleString("en")} of ${answers.examples.toLocaleString("en")} changed`;
  return badge(alarming ? "bad" : "quiet", answers.changed ? share : "changed", "alert");
}

function qualityResult({ quality }) {
  if (!quality) return null;
  if (quality.at_chance && quality.verdict !== "worse") return badge("warn", "quality not judged", "question");
  const moved = quality.lost == null ? "" : `: ${quality.lost} lost, ${quality.gained} gained`;
  return badge(QUALITY_TONES[quality.verdict], `quality ${quality.verdict}${moved}`);
}

function comparisonInFull({ lines, quality }) {
  return h(
    "div",
    { class: "stack" },
    lines.map((line) => h("p", {}, line)),
    exampleRows("lost", quality?.lost, quality?.lost_rows),
    exampleRows("gained", quality?.gained, quality?.gained_rows),
  );
}

function exampleRows(verb, total, rows) {
  if (!rows?.length) return null;
  const which =
    rows.length < total
      ? `${rows.length} of the ${count(total, "example")}`
      : `The ${count(total, "example")}`;
  return [note(`${which} ${verb}, by row of the data, counting from 0:`), copyable(rows.join(", "))];
}
