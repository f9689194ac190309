// Search boxes and menus. Each keeps its value in the address, then calls `redraw` with the whole query.

import { amendQuery } from "../address.js";
import { h, refill } from "../dom.js";

/** An element that `redraw(query)` fills with what `render(query)` gives. */
export function liveRegion(query, render) {
  const element = h("div", { class: "stack live" });
  const redraw = (amended) => {
    const focused = element.contains(document.activeElement) && document.activeElement.dataset.control;
    refill(element, render(amended, redraw));
    // A control that was drawn again must not cost a keyboard user their place.
    if (focused)
      element.querySelector(`[data-control="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  };
  redraw(query);
  return [element, redraw];
}

export function toolbar(...controls) {
  return h("div", { class: "toolbar" }, controls);
}

export function searchBox(label, query, redraw) {
  const oninput = (event) => redraw(amendQuery({ search: event.target.value, rows: null }));
  return h(
    "label",
    { class: "search" },
    h("span", {}, "Search"),
    h("input", { type: "search", placeholder: label, value: query.search, spellcheck: "false", oninput }),
  );
}

/** `options` are values, or pairs of a value and its label. A menu with no real choice isn't shown. */
export function menu(label, key, options, chosen, redraw) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  if (pairs.length < 2) return null;
  const onchange = (event) => redraw(amendQuery({ [key]: event.target.value, rows: null }));
  return h(
    "label",
    {},
    h("span", {}, label),
    h(
      "select",
      { "aria-label": label, "data-control": key, onchange },
      pairs.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

/** A link may filter by a value that nothing has. The menu shows it, as it explains the empty list. */
export function filterMenu(label, key, options, query, redraw, none = "All") {
  const chosen = query[key];
  const unknown = chosen && !options.some((option) => [option].flat()[0] === chosen) ? [chosen] : [];
  return (
    (options.length > 1 || chosen) && menu(label, key, [["", none], ...options, ...unknown], chosen, redraw)
  );
}

/** Content that folds away. Whether it is open is in the address too. */
export function disclosure(label, key, query, content) {
  const onclick = (event) => amendQuery({ [key]: event.target.parentElement.open ? null : "open" });
  return h("details", { open: query[key] === "open" }, h("summary", { onclick }, label), content);
}

export function segments(label, key, pairs, chosen, redraw) {
  const button = ([value, text]) =>
    h(
      "button",
      {
        type: "button",
        "aria-pressed": String(value === chosen),
        "data-control": `${key}-${value}`,
        onclick: () => redraw(amendQuery({ [key]: value })),
      },
      text,
    );
  return (
    pairs.length > 1 && h("div", { class: "segments", role: "group", "aria-label": label }, pairs.map(button))
  );
}

/** The first items, and a button for more. Drawing thousands at once would stall a phone. */
export function paged(items, query, redraw, size = 100) {
  const shown = items.slice(0, Number(query.rows) || size);
  const onclick = (event) => {
    const region = event.target.closest(".live");
    const listed = () => region.querySelectorAll("tbody tr, article");
    const before = listed().length;
    redraw(amendQuery({ rows: shown.length + size }));
    // The reader goes on from the first of the new items, and the button may be gone.
    Object.assign(listed()[before], { tabIndex: -1 }).focus();
  };
  const more =
    shown.length < items.length &&
    h(
      "button",
      { type: "button", class: "more", onclick },
      `Show more (${(items.length - shown.length).toLocaleString("en")} left)`,
    );
  return [shown, more];
}
