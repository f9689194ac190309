// The inverse of packing.py. A text is unpacked only when a view needs it.

import { report } from "./data.js";
import { METRICS, metricLabel } from "./format.js";

/** The JSON in the element of this id, and the bytes of its columns. */
export async function unpack(id) {
  const text = document.getElementById(id).textContent;
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const inflated = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  const end = bytes.indexOf(0);
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), bytes.subarray(end + 1)];
}

/** A series' details, with its measurements as `points`, and each of its `metrics`' `key` into them. */
export async function unpackSeries(series) {
  const [details, planes] = await unpack(`series-${series.number}`);
  const figures = Object.entries(report.figure_digits);
  const length = planes.length / 4 / (3 + figures.length);
  const column = (number) => runningSums(planes.subarray(number * 4 * length), length);
  const [seconds, outcomes, marks] = [column(0), column(1), column(2)];
  const points = seconds.map((offset, row) => ({
    at: details.start + offset,
    ...details.outcomes[outcomes[row]],
    mark: [null, "ad hoc", "excluded"][marks[row]],
  }));
  figures.forEach(([name, digits], number) =>
    column(3 + number).forEach((code, row) => (points[row][name] = decodeFigure(code, digits))),
  );
  const packed = Object.entries(METRICS).map(([name, shown]) => ({ name, key: name, better: "lower", ...shown }));
  const others = details.metrics.map(({ ages, values, ...metric }) => {
    // A metric may have any name, even that of a point's own fields.
    const key = `metric ${metric.name}`;
    ages.forEach((age, number) => (points[length - age][key] = values[number]));
    return { ...metric, key, label: metricLabel(metric), left_off: metric.length - ages.length };
  });
  const metrics = [...packed, ...others].filter(({ key }) => points.some((point) => point[key] != null));
  return { ...details, points, metrics: metrics.length ? metrics : packed.slice(0, 1) };
}

function runningSums(planes, length) {
  let sum = 0;
  return Array.from({ length }, (_, row) => {
    const zigzag = [0, 1, 2, 3].reduce(
      (value, plane) => value | (planes[plane * length + row] << (8 * plane)),
      0,
    );
    return (sum += (zigzag >>> 1) ^ -(zigzag & 1));
  });
}

function decodeFigure(code, digits) {
  const least = 10 ** (digits - 1);
  return code === 0 ? null : Number(`${(code % (9 * least)) + least}e${Math.floor(code / (9 * least)) - 20}`);
}
