// Plotly, started when the first chart is shown, and dressed in the page's colours.

import { h } from "../dom.js";

const CHART_CONFIG = { displayModeBar: false, showTips: false, doubleClick: "reset" };
const figures = new Map();
const chartSizes = new ResizeObserver((entries) => entries.forEach(({ target }) => draw(target)));

/**
 * An element that draws `makeFigure(colour)` once it is on the page, and again when its size changes.
 * A figure has Plotly's `data` and `layout`, and may have `listeners` for its events.
 */
export function chart(description, makeFigure, size = "") {
  const element = h("div", { class: `chart ${size}`, role: "img", "aria-label": description });
  figures.set(element, makeFigure);
  chartSizes.observe(element);
  return element;
}

export function drawCharts() {
  for (const element of figures.keys()) draw(element);
}

/** Plotly reads a few HTML tags in its labels. */
export function plain(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function hoverText(...lines) {
  const wrapped = lines.filter(Boolean).flatMap((line) => line.match(/\S.{0,47}(?=\s|$)|\S{48}/g) ?? []);
  return wrapped.slice(0, 8).map(plain).join("<br>");
}

function draw(element) {
  if (!element.isConnected) {
    figures.delete(element);
    chartSizes.unobserve(element);
    window.Plotly?.purge(element);
    return;
  }
  // Starting Plotly is slow, so the rest of the view is painted first.
  setTimeout(() => {
    if (!element.isConnected) return;
    if (!window.Plotly) document.head.append(h("script", {}, document.getElementById("plotly").textContent));
    const styles = getComputedStyle(element);
    const colour = (name) => styles.getPropertyValue(`--${name}`).trim();
    const { data, layout, listeners = {} } = figures.get(element)(colour);
    const isNew = !element.data;
    Plotly.react(element, data, dressed(layout, element, colour), CHART_CONFIG);
    if (isNew) Object.entries(listeners).forEach(([event, listener]) => element.on(event, listener));
  });
}

function dressed(layout, element, colour) {
  const axis = ({ title, ...rest }) => ({
    gridcolor: colour("grid"),
    linecolor: colour("line"),
    zeroline: false,
    automargin: true,
    title: { text: title, standoff: 8 },
    ...rest,
  });
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 22, t: 24, b: 8 },
    legend: {
      orientation: "h",
      x: 0,
      y: 0,
      yref: "container",
      yanchor: "bottom",
      font: { color: colour("text") },
    },
    hovermode: "closest",
    hoverlabel: {
      bgcolor: colour("surface"),
      bordercolor: colour("line"),
      font: { color: colour("text") },
      align: "left",
    },
    // On a touch screen a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    uirevision: "keep the reader's zoom",
    ...layout,
    xaxis: axis({ showline: true, ...layout.xaxis }),
    yaxis: axis(layout.yaxis),
  };
}
