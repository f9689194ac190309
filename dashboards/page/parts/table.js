// Tables. A column is `{ label, cell(row), numeric?, hint?, key?, sortBy?(row) }`.

import { amendQuery } from "../address.js";
import { h } from "../dom.js";
import { naturally } from "../lists.js";

/** On a phone, a table of any `style` but `plain` becomes a list. */
export function table(
  name,
  columns,
  rows,
  { style = "stacked", header = (column) => column.label, sort } = {},
) {
  const classes = (column) =>
    [column.numeric && "numeric", column.key && `column-${column.key}`].filter(Boolean).join(" ");
  const head = columns.map((column) =>
    h(
      "th",
      { scope: "col", class: classes(column), title: column.hint, "aria-sort": sort?.(column) },
      header(column),
    ),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map((column) =>
        h("td", { class: classes(column), "data-label": column.label }, column.cell(row)),
      ),
    ),
  );
  return h(
    "div",
    { class: "table" },
    h("table", { class: style, "aria-label": name }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/** `order` is a column's key, with `-` before it for descending. Rows with no value go last. */
export function sorted(rows, columns, order = "") {
  const sortBy = columns.find((column) => column.key === order.replace(/^-/, ""))?.sortBy;
  if (!sortBy) return rows;
  const sign = order.startsWith("-") ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a, b] = [sortBy(first), sortBy(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "string" ? naturally(a, b) : a - b);
  });
}

/** Options for `table` that make its headers sort it. */
export function sortingHeaders(order, redraw) {
  const sort = ({ key }) => (order === key ? "ascending" : order === `-${key}` ? "descending" : null);
  const header = (column) => {
    if (!column.sortBy) return column.label;
    const descending = sort(column) ? sort(column) === "ascending" : column.numeric;
    const onclick = () => redraw(amendQuery({ sort: descending ? `-${column.key}` : column.key }));
    return h("button", { type: "button", "data-control": `sort-${column.key}`, onclick }, column.label);
  };
  return { header, sort };
}
