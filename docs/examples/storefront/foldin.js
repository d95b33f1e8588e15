// All that a page needs to talk to foldin. It holds only the public key, which anyone may see.

const { url, publicKey } = await (await fetch("config.json")).json();
const STORED = "foldin visitor";

/** The browser's random id and, after signing in, the `customer` with their token. */
function visitor() {
  const stored = JSON.parse(localStorage.getItem(STORED));
  const expired = stored?.customer?.expires * 1000 < Date.now();
  return stored && !expired ? stored : signOut();
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${publicKey}` };
  // With `keepalive`, a click is still sent when it leads to another page.
  const response = await fetch(`${url}/${path}`, { method: "POST", headers, body: JSON.stringify(body), keepalive: true });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/** A message of Segment's tracking API. Its `messageId` makes it count once, however often it is sent. */
function send(call, message, { anonymousId, customer } = visitor()) {
  const sender = { anonymousId, userId: customer?.id, user_token: customer?.token };
  return post(`v1/${call}`, { messageId: crypto.randomUUID(), ...sender, ...message });
}

export const customerId = () => visitor().customer?.id;

export const track = (event, properties) => send("track", { event, properties });

export function ranking(placement, query = {}) {
  const { anonymousId, customer } = visitor();
  const who = customer ? { user_token: customer.token } : { anonymous_id: anonymousId };
  return post(`placements/${placement}/ranking`, { ...who, ...query });
}

/** Gives what the stranger did to the customer. `customer` comes from the shop's server. */
export async function signIn(customer) {
  const signedIn = { ...visitor(), customer };
  await send("identify", {}, signedIn);
  localStorage.setItem(STORED, JSON.stringify(signedIn));
}

/** The old random id now belongs to the customer, so the next person at this browser needs another. */
export function signOut() {
  const stranger = { anonymousId: crypto.randomUUID() };
  localStorage.setItem(STORED, JSON.stringify(stranger));
  return stranger;
}
