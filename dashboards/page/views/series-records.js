// The tables at the foot of a series' page.

import { seriesLink } from "../address.js";
import { h } from "../dom.js";
import { amount, bounds, change, changeSinceUsual, count, day, dayAndTime, errorSize } from "../format.js";
import { badge } from "../parts/badges.js";
import { card, definitionList, note } from "../parts/layout.js";
import { sparkline } from "../parts/sparkline.js";
import { earnsGreen } from "../parts/standing.js";
import { table } from "../parts/table.js";

const ERRORS = {
  max_abs_error: "Max abs. error",
  max_rel_error: "Max rel. error",
  rel_l2_error: "Rel. L2 error",
};
const RACE_BADGES = {
  slower: ["bad", "up"],
  faster: ["good", "down"],
  same: ["quiet", "dash"],
  inconclusive: ["warn", "question"],
};

export function metricsCard(series, metrics) {
  const columns = [
    {
      label: "Metric",
      cell: ({ name, label, better, at }) => [
        h("a", { href: seriesLink(series, { metric: name }) }, label),
        h("small", {}, `${better} is better`, at < series.at && `; as of ${day(at)}`),
      ],
    },
    { label: "Trend", key: "trend", cell: ({ name }) => sparkline(series, name) },
    { label: "Latest", numeric: true, cell: ({ value, unit }) => amount(value, unit) },
    { label: "Change", key: "change", numeric: true, cell: changeSinceUsual },
  ];
  return (
    metrics.length > 1 &&
    card(
      "Metrics",
      null,
      table("Metrics", columns, metrics, { style: "plain metrics" }),
      note("Change is the latest value against the median of the seven before it."),
    )
  );
}

export function buildsCard(builds) {
  return (
    builds.length > 1 &&
    card(
      "Builds",
      null,
      table(
        "Builds",
        [
          { label: "From", key: "narrow", cell: (build) => dayAndTime(build.at) },
          {
            label: "What changed",
            key: "wide",
            cell: (build) => build.changes.join("; ") || `The first build: ${build.label}`,
          },
          { label: "Race against the baseline", cell: raceResult },
        ],
        builds.toReversed(),
      ),
    )
  );
}

function raceResult({ race }) {
  if (!race?.verdict) return h("span", { class: "muted" }, race?.note ?? "–");
  const [tone, iconName] = RACE_BADGES[race.verdict];
  return h(
    "span",
    { class: "tags" },
    badge(tone, race.verdict, iconName),
    change(race.ratio),
    h("span", { class: "muted" }, `(${bounds(race)})`),
  );
}

export function latestCard(series, { latest, outputs }) {
  if (series.imported)
    return note("This series was imported. It has no samples, operator times or record of its builds.");
  const listed = (pairs) =>
    Object.entries(pairs ?? {})
      .map(([key, value]) => `${key}=${JSON.stringify(value)}`)
      .join(", ");
  return card(
    "Latest measurement",
    null,
    definitionList([
      ["Runtime", latest.runtime && `${latest.runtime} ${latest.runtime_version ?? ""}`],
      [
        "Device",
        latest.device &&
          [
            latest.device,
            latest.device_name,
            latest.device_software && "software adapter",
            count(latest.threads, "thread"),
          ]
            .filter(Boolean)
            .join(", "),
      ],
      ["Driver", latest.device_driver],
      ["Nodes left on the CPU", latest.device !== "cpu" && listed(latest.placement.cpu_nodes)],
      ["Model", latest.model_source],
      ["Model sha256", latest.model_sha256?.slice(0, 16)],
      ["Dimensions", listed(latest.dims)],
      ["Options", listed({ ...latest.options, ...latest.provider_options })],
      ["Processor", latest.processor && `${latest.processor}, ${count(latest.cores, "core")}`],
      ["Load average", latest.load_average?.toFixed(2)],
      ["Judged against", referenceName(series)],
      ["Run", latest.run_id],
    ]),
    outputs.length > 0 &&
      table(
        "Outputs",
        [
          {
            label: "Output",
            cell: (output) => [output.name, output.problem && h("p", { class: "reason" }, output.problem)],
          },
          { label: "Result", cell: (output) => outputResult(output, series) },
          { label: "Tolerance", cell: (output) => output.tolerance || "–" },
          ...Object.entries(ERRORS).map(([key, label]) => ({
            label,
            numeric: true,
            cell: (output) => errorSize(output[key]),
          })),
        ],
        outputs,
      ),
  );
}

/** An unvalidated output has passed too, but only against itself or its declared type. */
function outputResult({ passed }, series) {
  if (series.status === "excluded") return badge("quiet", "excluded");
  if (!passed) return badge("bad", "failed");
  if (series.status === "unvalidated") return badge("warn", "unvalidated", "question");
  return badge(earnsGreen(series) ? "good" : "quiet", "passed", "check");
}

export function referenceName({ reference, independent }) {
  if (!reference || reference === "none") return null;
  const name = { stored: "stored outputs", numpy: "NumPy", frozen: "frozen outputs" }[reference] ?? reference;
  return independent ? name : `${name} (not independent)`;
}
