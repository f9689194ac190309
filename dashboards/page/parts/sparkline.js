// The last measurements of one metric at a glance.

import { refill, svg } from "../dom.js";
import { amount, count } from "../format.js";
import { valueRange } from "../charts/value-range.js";
import { pointsOf, unpackSeries } from "../unpack.js";

const SPARK_POINTS = 60;
const SPARK = { width: 120, height: 28, margin: 3 };

/** Of the named metric, or else the series' leading one. It is drawn once the series is unpacked. */
export function sparkline(series, name) {
  const element = svg("svg", {
    class: "sparkline",
    viewBox: `0 0 ${SPARK.width} ${SPARK.height}`,
    role: "img",
  });
  unpackSeries(series).then((details) => {
    const metric = details.metrics.find((one) => !name || one.name === name);
    const points = metric ? standingPoints(pointsOf(details, metric)).slice(-SPARK_POINTS) : [];
    if (points.some((point) => point.value != null)) refill(element, sparkMarks(points, metric));
    else element.remove();
  });
  return element;
}

/** Ad hoc runs stand for a series only if it has no others. */
function standingPoints(points) {
  const regular = points.filter((point) => !point.mark);
  return regular.length ? regular : points.filter((point) => point.mark === "ad hoc");
}

function sparkMarks(points, metric) {
  const { width, height, margin } = SPARK;
  const values = points.map((point) => point.value).filter((value) => value != null);
  const { low, high, clamp } = valueRange(points, metric, { required: [values.at(-1)], leastSpans: 2 });
  const last = points.length - 1;
  const x = (step) =>
    (width - margin - ((last - step) * (width - 2 * margin)) / Math.max(last, 1)).toFixed(1);
  const y = (value) =>
    (height - margin - ((clamp(value) - low) / (high - low)) * (height - 2 * margin)).toFixed(1);
  // A lone point between gaps is drawn as a line of no length, which a round cap makes visible.
  const line = points.map(({ value }, step) => {
    if (value == null) return "";
    return points[step - 1]?.value != null ? `L${x(step)} ${y(value)}` : `M${x(step)} ${y(value)}h0`;
  });
  const crosses = points.map(({ value }, step) =>
    value == null ? `M${x(step)} ${height - margin}m-2 -2l4 4m0 -4l-4 4` : "",
  );
  const [least, most] = [Math.min(...values), Math.max(...values)].map((value) => amount(value, metric.unit));
  return [
    svg(
      "title",
      {},
      `${metric.label}, last ${count(points.length, "measurement")}: between ${least} and ${most}`,
    ),
    svg("path", { d: line.join("") }),
    svg("path", { class: "gaps", d: crosses.join("") }),
    points[last].value != null && svg("circle", { cx: x(last), cy: y(points[last].value), r: 2.2 }),
  ];
}
