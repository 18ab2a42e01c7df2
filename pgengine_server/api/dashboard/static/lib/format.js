// Numbers, times and names as people read them.

const NOTHING = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fourDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/** @param {number | null | undefined} value */
export function number(value) {
  if (value == null) return NOTHING;
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  return (size >= 1000 ? whole : fourDigits).format(value);
}

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {number} share */
export const percent = (share) => `${Number((100 * share).toFixed(1))}%`;

/** @param {number | null | undefined} low @param {number | null | undefined} high */
export const interval = (low, high) => (low == null ? NOTHING : `${number(low)} to ${number(high)}`);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const total = Math.round(seconds);
  const minutes = Math.floor(total / 60);
  return minutes < 60 ? `${minutes} min ${total % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  const unit = UNITS.find(([, size]) => seconds >= size);
  return unit ? relative.format(-Math.floor(seconds / unit[1]), unit[0]) : "just now";
}

/** A setting as it would be typed. @param {any} value */
export function literal(value) {
  if (value === undefined) return NOTHING;
  if (value?.type === "linear") return `${value.start} to ${value.end}${value.steps ? ` over ${value.steps}` : ""}`;
  return typeof value === "string"
    ? value
    : JSON.stringify(value, null, 1).replace(/(,?)\n */g, (_, comma) => comma && ", ");
}

/** The same, with long fractions rounded. @param {unknown} value */
export function rounded(value) {
  const shorten = (/** @type {string} */ _, /** @type {unknown} */ item) =>
    typeof item !== "number" ? item : Math.abs(item) < 1000 ? Number(item.toPrecision(4)) : Math.round(item);
  return literal(value === undefined ? value : JSON.parse(JSON.stringify(value), shorten));
}

/** `reward_per_step` as "Reward per step". @param {string} name */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** A message from the server, as a sentence. @param {string} text */
export const sentence = (text) =>
  text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/[^.?!]$/, "$&.");
