// Sorting and grouping.

const collate = new Intl.Collator("en", { numeric: true }).compare;
const VERSION = /(\d+(?:\.\d+)+)(?:[-._]?(dev|alpha|a|beta|b|preview|pre|rc|c|post)(?![a-z]))?/gi;
const RELEASE_STAGES = {
  dev: 0,
  alpha: 1,
  a: 1,
  beta: 2,
  b: 2,
  preview: 3,
  pre: 3,
  rc: 3,
  c: 3,
  "": 4,
  post: 5,
};

/** Orders text as people do: `hidden=32` before `hidden=128`, 1.9 before 1.10, and 1.11.0rc1 before 1.11.0. */
export function naturally(a, b) {
  return collate(withStages(a), withStages(b)) || collate(a, b);
}

function withStages(text) {
  return String(text).replace(
    VERSION,
    (_, release, stage = "") => `${release.replace(/(\.0+)+$/, "")} ${RELEASE_STAGES[stage.toLowerCase()]} `,
  );
}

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
