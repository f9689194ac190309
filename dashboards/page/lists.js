// Sorting and grouping.

/** Orders text as people do: `hidden=32` before `hidden=128`, and 1.9 before 1.10. */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

export function distinct(values) {
  return [...new Set(values)].sort(naturally);
}

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Whether every word of a search occurs in one of the texts. */
export function matches(search, ...texts) {
  const haystack = texts.join(" ").toLowerCase();
  return (search ?? "")
    .toLowerCase()
    .split(/\s+/)
    .every((word) => haystack.includes(word));
}
