// Calls to the server. Paths are relative to the page, so that it works under a proxy's prefix too.

const KEY = "pgengine.key";

export const key = {
  get: () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY),
  /** @param {string} value @param {boolean} remember */
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(KEY, value),
  forget() {
    sessionStorage.removeItem(KEY);
    localStorage.removeItem(KEY);
  },
};

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} detail @param {Problem[]} problems */
  constructor(status, detail, problems = []) {
    super(detail);
    this.status = status;
    this.problems = problems;
  }
}

/** Leaves out what is empty, and repeats a list's name. @param {string} base @param {Query} query */
export function withQuery(base, query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null || value === "" ? [] : [[name, String(value)]])),
  );
  return pairs.length ? `${base}?${new URLSearchParams(pairs)}` : base;
}

/** @param {string} url @param {RequestInit} options @returns {Promise<Response>} */
export async function send(url, options = {}) {
  const headers = new Headers(options.headers);
  if (key.get()) headers.set("Authorization", `Bearer ${key.get()}`);
  const response = await fetch(url, { cache: "no-store", ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError(0, "The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 429 && !options.method) {
    // A view makes several calls at once, which may be more than a key's rate allows.
    await sleep(1000 * (Number(response.headers.get("Retry-After")) || 1));
    return send(url, options);
  }
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new ApiError(response.status, problem.detail, problem.errors);
}

// A seed can have more digits than JavaScript's numbers keep, so within the page a long one is text.
const decode = async (/** @type {Response} */ response) =>
  JSON.parse((await response.text()).replace(/"seed":(\d{16,})/g, '"seed":"$1"'));
/** @param {string} json */
export const withWholeSeeds = (json) => json.replace(/("seed": ?)"(\d+)"/g, "$1$2");

/** @param {string} url @param {Query} query @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function get(url, query = {}, signal) {
  return decode(await send(withQuery(url, query), { signal }));
}

/** Every item of a list. @param {string} url @param {Query} query @param {AbortSignal} [signal] @returns {Promise<any[]>} */
export async function getAll(url, query = {}, signal) {
  const items = [];
  let cursor = null;
  do {
    const page = await get(url, { ...query, cursor }, signal);
    items.push(...page.data);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

/** @param {string} url @param {unknown} body A file goes as it is, anything else as JSON. @returns {Promise<any>} */
export async function post(url, body = {}, method = "POST") {
  const file = body instanceof Blob;
  const headers = { "Content-Type": file ? "application/octet-stream" : "application/json" };
  return decode(await send(url, { method, headers, body: file ? body : withWholeSeeds(JSON.stringify(body)) }));
}

/** @param {string} url */
export async function remove(url) {
  await send(url, { method: "DELETE" });
}

/** The body as it comes, cut at each separator. @param {Response} response @param {string} separator */
export async function* pieces(response, separator) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const parts = (rest + chunk.value).split(separator);
      rest = parts.pop() ?? "";
      yield* parts;
    }
  } finally {
    await reader.cancel(); // frees the connection if the caller stopped early
  }
}

/** Saves what a call returns. A plain link could not carry the key. @param {string} url */
export async function download(url) {
  const response = await send(url);
  const link = document.createElement("a");
  link.download = response.headers.get("Content-Disposition")?.match(/filename="(.+?)"/)?.[1] ?? "";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @type {Map<string, Promise<any>>} */
const kept = new Map();

/** For what changes only with a restart, such as the catalogue. @param {string} url */
export function cached(url) {
  const answer = kept.get(url) ?? get(url);
  kept.set(url, answer);
  answer.catch(() => kept.delete(url));
  return answer;
}
