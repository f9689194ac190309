// Shows the view that the address names.

import { currentAddress } from "./address.js";
import { drawCharts } from "./charts/chart.js";
import { report } from "./data.js";
import { refill } from "./dom.js";
import { notFound } from "./parts/layout.js";
import { ageNotice, isOutOfDate } from "./parts/verdict.js";
import { watchTheme } from "./theme.js";
import { checksView } from "./views/checks.js";
import { compareView } from "./views/compare.js";
import { correctnessView } from "./views/correctness.js";
import { findingsView } from "./views/findings.js";
import { overviewView, welcomeView } from "./views/overview.js";
import { findingView, seriesView } from "./views/series.js";
import { seriesTableView } from "./views/series-table.js";
import { sweepsView } from "./views/sweeps.js";

function viewAt({ parts: [name, ...rest], query }) {
  if (!report.series.length && !report.findings.length && !report.verdict.concerns.length)
    return welcomeView();
  switch (name) {
    case "":
      return overviewView();
    case "findings":
      return rest[0] ? findingView(rest[0], query) : findingsView(query);
    case "series":
      return rest[0] ? seriesView(rest, query) : seriesTableView(query);
    case "compare":
      return compareView(query);
    case "sweeps":
      return sweepsView(query);
    case "correctness":
      return correctnessView(query);
    case "checks":
      return checksView();
    default:
      return notFound("page");
  }
}

async function show({ moveFocus }) {
  const [hash, address] = [location.hash, currentAddress()];
  const view = await viewAt(address);
  if (location.hash !== hash) return;
  const main = document.querySelector("main");
  refill(main, [address.parts[0] && isOutOfDate() && ageNotice(), view]);
  for (const tab of document.querySelectorAll("nav a")) {
    tab.setAttribute("aria-current", tab.hash === `#/${address.parts[0]}` ? "page" : "false");
  }
  document.title = `${main.querySelector("h1").textContent} · nightlap`;
  scrollTo(0, history.state?.scrollY ?? 0);
  if (moveFocus) main.focus({ preventScroll: true });
}

function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
}

history.scrollRestoration = "manual";
addEventListener("click", (event) => event.target.closest("a") && history.replaceState({ scrollY }, ""));
addEventListener("hashchange", () => show({ moveFocus: true }));
addEventListener("keydown", focusSearch);
document.getElementById("skip").addEventListener("click", () => document.querySelector("main").focus());
watchTheme(document.getElementById("theme"), drawCharts);
show({ moveFocus: false });
// A page that is left open on a wall must not stay green either.
if (!isOutOfDate()) {
  const watch = setInterval(() => {
    if (!isOutOfDate()) return;
    clearInterval(watch);
    show({ moveFocus: false });
  }, 60_000);
}
