// Time by operator type, before and after a change.

import { h } from "../dom.js";
import { amount, difference } from "../format.js";
import { card, emptyState, note } from "./layout.js";
import { table } from "./table.js";

/** `profile` has a `caption` and `operators`, each with `op_type`, `new_ms` and, for a change, `old_ms`. */
export function operatorsCard(profile) {
  if (!profile) {
    return card(
      "Operators",
      null,
      emptyState("No operator times", h("p", {}, "This series has no profiled measurement.")),
    );
  }
  const { operators, caption } = profile;
  const compared = operators.some((operator) => operator.old_ms != null);
  const longest = Math.max(...operators.flatMap((operator) => [operator.old_ms ?? 0, operator.new_ms])) || 1;
  const bar = (name, ms) => h("span", { class: `bar ${name}`, style: `width: ${(100 * ms) / longest}%` });
  const columns = [
    {
      label: "Operator",
      key: "operator",
      cell: (o) => [o.op_type, compared && bar("before", o.old_ms), bar("after", o.new_ms)],
    },
    compared && { label: "Before", numeric: true, cell: (o) => amount(o.old_ms) },
    { label: compared ? "After" : "Time", numeric: true, cell: (o) => amount(o.new_ms) },
    compared && { label: "Change", numeric: true, cell: (o) => difference(o.new_ms - o.old_ms, "ms") },
  ];
  const key =
    compared &&
    h(
      "span",
      { class: "key" },
      h("span", { class: "bar before" }),
      "before",
      h("span", { class: "bar after" }),
      "after",
    );
  return card(
    "Operators",
    key,
    table("Time by operator", columns.filter(Boolean), operators, { style: "plain" }),
    note(`${caption} Profiling is a pass of its own, and adds overhead.`),
  );
}
