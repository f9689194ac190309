// Accepting and dismissing findings, and keeping up with new results, where `nightlap up` serves the page.
// The server adds the mark that turns this on. The file has none, so it shows no button and makes no request.

import { link } from "../address.js";
import { report } from "../data.js";
import { h, refill } from "../dom.js";
import { count } from "../format.js";

const SERVED = location.protocol.startsWith("http") && document.querySelector("meta[name=served]")?.dataset;
const TRIAGE_WORDS = {
  accept: { label: "Accept", done: "Accepted" },
  dismiss: { label: "Dismiss", done: "Dismissed" },
  reopen: { label: "Reopen", done: "Reopened" },
};
const EDITION_POLL_MS = 60_000;
const READER_IDLE_MS = 300_000;
let pendingDecisions = 0;

/** The form for a card's finding. `shown` are the members of its group that the card lists. */
export function triageForm(finding, shown, isUnfolded) {
  if (!SERVED || finding.state === "recovered") return null;
  const isActive = ["open", "suspected"].includes(finding.state);
  const peers = shown.length ? shown : groupPeers(finding);
  const draftKey = `note ${finding.id}`;
  const noteField = h(
    "textarea",
    {
      rows: 2,
      oninput: () => keepInTab(draftKey, noteField.value),
      // A slash is text here, and not the key for search.
      onkeydown: (event) => event.stopPropagation(),
    },
    keptInTab(draftKey),
  );
  const withGroup = h("input", { type: "checkbox", checked: shown.length > 0 });
  const outcome = h("div", { role: "status" });
  const buttons = (isActive ? ["accept", "dismiss"] : ["reopen"]).map((action) =>
    h("button", { type: "button", onclick: () => decide(action) }, TRIAGE_WORDS[action].label),
  );
  let isWaiting = false;

  function setWaiting(waiting) {
    isWaiting = waiting;
    pendingDecisions += waiting ? 1 : -1;
    noteField.readOnly = waiting;
    // A disabled button would drop the keyboard's focus.
    for (const button of buttons) button.setAttribute("aria-disabled", waiting);
  }

  async function decide(action) {
    if (isWaiting) return;
    const chosen = [finding, ...(withGroup.checked ? peers : [])];
    setWaiting(true);
    refill(outcome, h("p", { class: "muted" }, "Recording it, and running the gate again…"));
    const problem = await sendDecision(action, chosen, isActive ? noteField.value : "");
    if (problem) {
      setWaiting(false);
      const reload = problem.isConflict && h("button", { type: "button", onclick: reloadInPlace }, "Reload");
      refill(outcome, h("p", { class: "notice bad reason" }, h("span", {}, problem.text), reload));
      return;
    }
    if (isActive) keepInTab(draftKey, "");
    keepInTab("decided", `${finding.id} ${TRIAGE_WORDS[action].done} ${count(chosen.length, "finding")}.`);
    reloadInPlace();
  }

  return h(
    "details",
    { class: "triage", open: isActive && (isUnfolded || noteField.value !== "") },
    h("summary", {}, isActive ? "Accept or dismiss" : "Take this decision back"),
    isActive && h("label", {}, "Note, for whoever reads this later", noteField),
    peers.length > 0 &&
      h("label", { class: "choice" }, withGroup, `With the ${count(peers.length, "other finding")} in its group`),
    h(
      "div",
      { class: "choice" },
      buttons,
      isActive && h("span", {}, "Accept what is real and may stay. Dismiss what wasn't real."),
    ),
    outcome,
  );
}

function groupPeers(finding) {
  const isPeer = (other) => ["group", "kind", "state"].every((key) => other[key] === finding[key]);
  return finding.group ? report.findings.filter((other) => other !== finding && isPeer(other)) : [];
}

/** Nothing once the decision is recorded, or else what went wrong. */
async function sendDecision(action, findings, text) {
  const [length, most] = [[...text].length, Number(SERVED.longestNote)];
  if (length > most) {
    const sizes = `The note has ${count(length, "character")}, and may have ${most.toLocaleString("en")}.`;
    return { text: `${sizes} Shorten it. Nothing was recorded.` };
  }
  try {
    const response = await askServer("triage", {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({
        action,
        findings: Object.fromEntries(findings.map(({ id, state }) => [id, state])),
        note: text,
      }),
    });
    if (response.ok) return null;
    // Anything but plain text comes from a proxy.
    const isOwn = response.headers.get("Content-Type")?.startsWith("text/plain");
    return {
      text: isOwn ? await response.text() : `The server answered with HTTP ${response.status}. Try again.`,
      isConflict: response.status === 409,
    };
  } catch {
    return { text: "The server didn't answer. Check that nightlap up is running, and try again." };
  }
}

function askServer(path, options) {
  // Not a relative address, which would take on a password typed into the page's own, and be refused.
  return fetch(`${location.origin}${location.pathname}${path}`, options);
}

function reloadInPlace() {
  history.replaceState({ ...history.state, scrollY }, "");
  location.reload();
}

/** A note outlasts a reload and a change of view, until it is recorded. */
function keepInTab(key, text) {
  try {
    sessionStorage.setItem(`nightlap ${key}`, text);
  } catch {
    // The reader has blocked storage.
  }
}

function keptInTab(key) {
  try {
    return sessionStorage.getItem(`nightlap ${key}`) ?? "";
  } catch {
    return "";
  }
}

/** The card may have left the view, so say what was done, and link to where it can be taken back. */
function confirmDecision() {
  const [id, ...words] = keptInTab("decided").split(" ");
  if (!id) return;
  keepInTab("decided", "");
  const href = link(["findings", id]);
  const close = () => toast.remove();
  const toast = h(
    "p",
    { class: "notice quiet toast", role: "alert" },
    words.join(" "),
    location.hash !== href && h("a", { href }, "Show"),
    h("button", { type: "button", onclick: close }, "Close"),
  );
  document.body.append(toast);
  addEventListener("hashchange", close, { once: true });
}

/** A page that is left open takes up new results, but not under its reader's hands. */
function followEditions() {
  let usedAt = 0;
  for (const name of ["pointerdown", "keydown", "wheel"])
    addEventListener(name, () => (usedAt = Date.now()), { capture: true, passive: true });
  const isFree = () => !document.hidden && !pendingDecisions && Date.now() - usedAt > READER_IDLE_MS;
  async function catchUp() {
    if (!isFree()) return;
    const response = await askServer("edition").catch(() => null);
    if (response?.ok && (await response.text()) !== SERVED.edition && isFree()) reloadInPlace();
  }
  setInterval(catchUp, EDITION_POLL_MS);
  document.addEventListener("visibilitychange", catchUp);
}

if (SERVED) {
  addEventListener("DOMContentLoaded", confirmDecision);
  followEditions();
}
