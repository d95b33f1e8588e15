// A view's whole state lives in the address, as `#/items?id=7`, so that links, Reload and Back all work.

export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return `#/${view}${query && `?${query}`}`;
}

export function here() {
  const [, view, query] = location.hash.match(/^(?:#\/?)?([^?]*)\??(.*)/);
  return { view, parameters: new URLSearchParams(query) };
}

/** The present address, with some of its parameters changed. */
export function amended(changes) {
  const { view, parameters } = here();
  const kept = Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)]));
  return link(view, { ...kept, ...changes });
}

/** The attributes of a link that changes some parameters and keeps the others, even those that are set later. */
export const changing = (changes) => ({ href: amended(changes), "data-changes": JSON.stringify(changes) });

/** Changes the address without building the view anew. With `step`, Back returns to the state before. */
export function remember(changes, { step = false } = {}) {
  history[step ? "pushState" : "replaceState"](null, "", amended(changes));
  for (const anchor of document.querySelectorAll("a[data-changes]")) anchor.href = amended(JSON.parse(anchor.dataset.changes));
}

/** Opens an address. If it is open already, its view is loaded again. */
export function open(address) {
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}
