// A view's state lives in the address, as `#/items?id=7`, so that links, reloads and Back all work.

export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return `#/${view}${query && `?${query}`}`;
}

export function here() {
  const [, view, query] = location.hash.match(/^(?:#\/?)?([^?]*)\??(.*)/);
  return { view, parameters: new URLSearchParams(query) };
}

/** Changes some of the state, without building the view anew. */
export function remember(changes) {
  const { view, parameters } = here();
  const kept = Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)]));
  history.replaceState(null, "", link(view, { ...kept, ...changes }));
}
