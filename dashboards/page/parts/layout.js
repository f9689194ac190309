// The pieces that views are laid out with.

import { h } from "../dom.js";

export function heading(title, explanation) {
  return h("header", { class: "heading" }, h("h1", {}, title), h("p", { class: "muted" }, explanation));
}

export function section(title, aside, ...children) {
  return h("section", {}, h("header", {}, h("h2", {}, title), aside), children);
}

export function card(title, aside, ...children) {
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), children);
}

export function note(...children) {
  return h("p", { class: "note" }, children);
}

export function emptyState(title, ...children) {
  return h("div", { class: "empty" }, h("strong", {}, title), children);
}

/** Pairs of a label and a value. Those with no value are left out. */
export function definitionList(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h(
    "dl",
    { class: "definitions" },
    known.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );
}

export function notFound(what) {
  return [
    heading(
      `No such ${what}`,
      `This report has no ${what} at this address. The link may come from another report.`,
    ),
    h("p", {}, h("a", { href: "#/series" }, "See every series")),
  ];
}

/** A long name that wraps after its punctuation rather than in mid-word. */
export function breakable(name) {
  return name.split(/(?<=[,.[/_])/).map((piece, number) => [number > 0 && h("wbr"), piece]);
}

/** A message written for a terminal, with the commands that it quotes set as code. */
export function withCode(message) {
  const pieces = message.split(/`(nightlap [^`]+)`/);
  return pieces.map((piece, number) => (number % 2 ? h("code", {}, piece) : piece));
}

/** Text to paste into a terminal, with a button that copies it. */
export function copyable(text) {
  // A browser would otherwise break a line between a flag's dashes and its name.
  const code = h(
    "code",
    {},
    text.split(/(\s+)/).map((word) => (word.includes("-") ? h("span", {}, word) : word)),
  );
  const button = h("button", { type: "button", "aria-live": "polite", onclick: copy }, "Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // The clipboard is closed to pages served over plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  }
  return h("div", { class: "copyable" }, code, button);
}
