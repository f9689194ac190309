// What the night's search made of a finding: the blame, the best remedy and the reproducer.

import { h } from "../dom.js";
import { copyable, withCode } from "./layout.js";

export function remedyOf({ blame, remedy, remedy_lines, reproducer }) {
  const rows = [
    ["Blame", blame],
    ["Remedy", remedy && withCode(remedy)],
    ["In the suite", remedy_lines && copyable(remedy_lines)],
    ["Reproducer", reproducer],
  ].filter(([, value]) => value);
  return (
    rows.length > 0 &&
    h(
      "dl",
      { class: "remedy" },
      rows.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
    )
  );
}
