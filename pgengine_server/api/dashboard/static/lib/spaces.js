// Observation and action spaces: their names, and values to start from.

/** @param {number[]} shape */
const size = (shape) => shape.reduce((product, length) => product * length, 1);

/** @param {Space} space @returns {string} */
export function describe(space) {
  switch (space.type) {
    case "discrete":
      return `one of ${space.n}`;
    case "box":
      return `${space.shape.join(" × ") || 1} number${size(space.shape) === 1 ? "" : "s"}`;
    case "multi_binary":
      return `${size(space.shape)} switches`;
    case "multi_discrete":
      return `${space.nvec.length} choices`;
    case "tuple":
      return `(${space.spaces.map(describe).join(", ")})`;
    case "dict":
    case "agents":
      return `{${space.spaces.map((part, index) => `${space.keys[index]}: ${describe(part)}`).join(", ")}}`;
    default:
      return /** @type {{type: string}} */ (space).type;
  }
}

/** @param {Bound} bound @param {number} index */
export const boundAt = (bound, index) => (Array.isArray(bound) ? bound[index] : bound);

/** @param {number[]} shape @param {(index: number) => number} entry @returns {unknown} */
function array(shape, entry, first = 0) {
  if (!shape.length) return entry(first);
  const rest = shape.slice(1);
  return Array.from({ length: shape[0] }, (_, row) => array(rest, entry, first + row * size(rest)));
}

/** The value nearest to zero. @param {Space} space @returns {unknown} */
export function example(space) {
  switch (space.type) {
    case "discrete":
      return space.start;
    case "box":
      return array(space.shape, (at) =>
        Math.min(Math.max(0, boundAt(space.low, at) ?? 0), boundAt(space.high, at) ?? Infinity),
      );
    case "multi_binary":
      return array(space.shape, () => 0);
    case "multi_discrete":
      return array(space.shape, (at) => space.start[at]);
    case "tuple":
      return space.spaces.map(example);
    default:
      return Object.fromEntries(space.spaces.map((part, index) => [space.keys[index], example(part)]));
  }
}

/** A label for each entry of an answer's `probabilities`. @param {Space} space @returns {string[]} */
export function options(space, name = "Action") {
  /** @param {string} label @param {number} count @param {number} start */
  const range = (label, count, start) => Array.from({ length: count }, (_, index) => `${label} ${start + index}`);
  switch (space.type) {
    case "discrete":
      return range(name, space.n, space.start);
    case "box":
      return [];
    case "multi_binary":
      return range(name, size(space.shape), 0).flatMap((label) => range(`${label} =`, 2, 0));
    case "multi_discrete":
      return space.nvec.flatMap((count, index) => range(`${name} ${index} =`, count, space.start[index]));
    default:
      return space.spaces.flatMap((part, index) =>
        options(part, "keys" in space ? space.keys[index] : `Part ${index}:`),
      );
  }
}
