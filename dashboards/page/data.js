// The report's data. The index is read at once; a series' history is unpacked when its page opens.

export const report = JSON.parse(document.getElementById("index").textContent);

report.series.forEach((series, number) => Object.assign(series, { number, findings: [] }));
for (const finding of report.findings) {
  finding.series = report.series[finding.series];
  finding.series?.findings.push(finding);
}

export function findSeries(workload, target, agent) {
  return report.series.find((s) => s.workload === workload && s.target === target && s.agent === agent);
}

export function isTimed(status) {
  return status === "ok" || status === "unvalidated";
}

/** Whether a series' latest measurement is one that fails a run. */
export function isFailing({ status, optional }) {
  return !isTimed(status) && status !== "unsupported" && !(optional && status === "unavailable");
}

export function openFindings(series) {
  return series.findings.filter((finding) => finding.state === "open");
}

/** The inverse of `pack` in packing.py: a series' details, and its measurements as `points`. */
export async function unpack(series) {
  const text = document.getElementById(`series-${series.number}`).textContent;
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const inflated = packed.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  const end = bytes.indexOf(0);
  const details = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  const length = (bytes.length - end - 1) / 4 / (3 + report.figure_columns.length);
  const column = (number) => runningSums(bytes.subarray(end + 1 + number * 4 * length), length);
  const [seconds, outcomes, marks] = [column(0), column(1), column(2)];
  const points = seconds.map((offset, row) => ({
    at: details.start + offset,
    ...details.outcomes[outcomes[row]],
    mark: [null, "ad hoc", "excluded"][marks[row]],
  }));
  report.figure_columns.forEach((name, number) =>
    column(3 + number).forEach((code, row) => (points[row][name] = decodeFigure(code))),
  );
  return { ...details, points };
}

function runningSums(planes, length) {
  let sum = 0;
  return Array.from({ length }, (_, row) => {
    const zigzag = [0, 1, 2, 3].reduce((value, plane) => value | (planes[plane * length + row] << (8 * plane)), 0);
    return (sum += (zigzag >>> 1) ^ -(zigzag & 1));
  });
}

function decodeFigure(code) {
  return code === 0 ? null : Number(`${(code % 9000) + 1000}e${Math.floor(code / 9000) - 20}`);
}
