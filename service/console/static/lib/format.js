// Numbers, dates and names for people.

export const whole = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const short = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
export const precise = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
export const money = (number) => number.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = (share, decimals = 1) => `${(share * 100).toFixed(decimals)}%`;
export const signedPercent = (share) => `${share < 0 ? "−" : "+"}${percent(Math.abs(share), Math.abs(share) < 1 ? 1 : 0)}`;
export const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;
export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text);

const ACRONYMS = /\b(ndcg|mrr|auc)\b/g;

/** `new_items` is "New items". */
export function phrase(name) {
  const words = name.replaceAll("_", " ").replace(ACRONYMS, (word) => word.toUpperCase());
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** foldin's errors start in lower case and have no full stop. Its own name stays in lower case. */
export const sentence = (text) => text.replace(/^(?!foldin)[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.?])$/, ".");

const DAY = { day: "numeric", month: "short", year: "numeric" };
const MINUTE = { ...DAY, hour: "2-digit", minute: "2-digit" };
const SECOND = { ...MINUTE, second: "2-digit" };
const PARTS = { second: SECOND, minute: MINUTE, hour: MINUTE, month: { month: "short", year: "numeric" }, year: { year: "numeric" } };

export const date = (iso, unit = "day") =>
  new Date(iso).toLocaleString("en-GB", { ...(PARTS[unit] ?? DAY), timeZone: "UTC" });

export function duration(seconds) {
  if (seconds < 90) return `${precise(Math.round(seconds * 10) / 10)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : counted(Math.round(seconds / 86400), "day");
}
