// The report's index, which is read at once.

export const report = JSON.parse(document.getElementById("index").textContent);

report.series.forEach((series, number) => Object.assign(series, { number, findings: [] }));
report.findings.forEach((finding, rank) => {
  Object.assign(finding, { rank, series: report.series[finding.series] });
  finding.series?.findings.push(finding);
});

/** A command that finds this report's home from any shell. */
export function command(words) {
  return `nightlap ${words}${report.home_flag}`;
}

export function findSeries(workload, target, agent) {
  return report.series.find((s) => s.workload === workload && s.target === target && s.agent === agent);
}

export function isTimed(status) {
  return status === "ok" || status === "unvalidated";
}

/** Whether a series' latest measurement is one that fails a run. */
export function isFailing({ status, optional }) {
  const isExcused = status === "unsupported" || status === "excluded" || (optional && status === "unavailable");
  return !isTimed(status) && !isExcused;
}

export function openFindings(series) {
  return series.findings.filter((finding) => finding.state === "open");
}
