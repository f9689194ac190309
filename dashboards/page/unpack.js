// The inverse of packing.py. A text is unpacked only when a view needs it.

import { isTimed } from "./data.js";
import { metricLabel } from "./format.js";

const unpackedSeries = new Map();
const NO_METRIC = { name: "", label: "Nothing was timed", unit: "", values: [] };

/** The JSON in the element of this id, and the bytes of its columns. */
export async function unpack(id) {
  const text = document.getElementById(id).textContent;
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const inflated = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  const end = bytes.indexOf(0);
  return [JSON.parse(new TextDecoder().decode(bytes.subarray(0, end))), bytes.subarray(end + 1)];
}

/** A series' details, with its measurements as `points`, and its `metrics`, the leading one first. */
export function unpackSeries({ number }) {
  if (!unpackedSeries.has(number)) unpackedSeries.set(number, unpack(`series-${number}`).then(decodeSeries));
  return unpackedSeries.get(number);
}

/** By series' number, each of its metrics with its latest `value` and its `usual` one. */
export async function unpackGlances() {
  const [glances] = await unpack("glances");
  return Object.values(glances).map((own) => own.map(labelled));
}

/** The points that measured this metric or failed, each with its `value`, `low` and `high`. */
export function pointsOf({ points }, { values, lows, highs }) {
  return points
    .map((point, row) => ({ ...point, row, value: values[row], low: lows?.[row], high: highs?.[row] }))
    .filter((point) => point.value != null || !isTimed(point.status));
}

function labelled(metric) {
  return { ...metric, label: metricLabel(metric) };
}

function decodeSeries([details, planes]) {
  const integers = runningSums(planes);
  let start = 0;
  const column = (length = details.length) => integers.subarray(start, (start += length));
  const [seconds, outcomes, marks] = [column(), column(), column()];
  const points = Array.from(seconds, (offset, row) => ({
    at: details.start + offset,
    ...details.outcomes[outcomes[row]],
    mark: [null, "ad hoc", "excluded"][marks[row]],
  }));
  const figures = ({ oldest, length, digits }) =>
    Array(points.length - oldest).concat(Array.from(column(length), (code) => decodeFigure(code, digits)));
  const metrics = details.metrics.map((metric) => ({
    ...labelled(metric),
    values: figures(metric),
    ...(metric.has_interval && { lows: figures(metric), highs: figures(metric) }),
  }));
  return { ...details, points, metrics: metrics.length ? metrics : [NO_METRIC] };
}

function runningSums(planes) {
  const length = planes.length / 4;
  const byte = (plane, row) => planes[plane * length + row] << (8 * plane);
  let sum = 0;
  return new Int32Array(length).map((_, row) => {
    const zigzag = byte(0, row) | byte(1, row) | byte(2, row) | byte(3, row);
    return (sum += (zigzag >>> 1) ^ -(zigzag & 1));
  });
}

function decodeFigure(code, digits) {
  if (code === 0 || code === 1) return code ? 0 : null;
  const [size, least] = [Math.abs(code), 10 ** (digits - 1)];
  const mantissa = Math.sign(code) * ((size % (9 * least)) + least);
  const exponent = Math.floor(size / (9 * least)) - 20;
  // A negative power of ten isn't exact.
  return exponent < 0 ? mantissa / 10 ** -exponent : mantissa * 10 ** exponent;
}
