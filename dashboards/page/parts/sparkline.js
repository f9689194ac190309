// A series' last measurements at a glance. `spark` holds heights from 0 to 99, and -1 where none was timed.

import { svg } from "../dom.js";
import { amount, count } from "../format.js";

export function sparkline({ spark, spark_range: range }) {
  if (!range) return null;
  const [width, height, margin] = [120, 28, 3];
  const x = (step) =>
    (
      width -
      margin -
      ((spark.length - 1 - step) * (width - 2 * margin)) / Math.max(spark.length - 1, 1)
    ).toFixed(1);
  const y = (level) => (height - margin - (level / 99) * (height - 2 * margin)).toFixed(1);
  // A lone point between gaps is drawn as a line of no length, which a round cap makes visible.
  const line = spark.map((level, step) => {
    if (level < 0) return "";
    return spark[step - 1] >= 0 ? `L${x(step)} ${y(level)}` : `M${x(step)} ${y(level)}h0`;
  });
  const crosses = spark.map((level, step) =>
    level < 0 ? `M${x(step)} ${height - margin}m-2 -2l4 4m0 -4l-4 4` : "",
  );
  const label = `Last ${count(spark.length, "measurement")}: between ${amount(range[0])} and ${amount(range[1])}`;
  return svg(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${width} ${height}`, role: "img" },
    svg("title", {}, label),
    svg("path", { d: line.join("") }),
    svg("path", { class: "gaps", d: crosses.join("") }),
    spark.at(-1) >= 0 && svg("circle", { cx: x(spark.length - 1), cy: y(spark.at(-1)), r: 2.2 }),
  );
}
