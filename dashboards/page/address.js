// A view's address: `#/view/part/part?key=value`. It holds all of the view's state, so it can be shared.

export function link(parts, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `#/${parts.map(encodeURIComponent).join("/")}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

export function seriesLink({ workload, target, agent }, query) {
  return link(["series", workload, target, agent], query);
}

export function currentAddress() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    parts: path.split("/").map(decodePart),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

/** Change the query in place, adding nothing to the browser's history, and return the whole of it. */
export function amendQuery(changes) {
  const { parts, query } = currentAddress();
  history.replaceState(history.state, "", link(parts, { ...query, ...changes }));
  return currentAddress().query;
}

function decodePart(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    // A mail program may have decoded the link already, leaving a bare percent sign.
    return part;
  }
}
