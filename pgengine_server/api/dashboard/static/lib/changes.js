// Keeping views up to date. A browser opens at most six connections to a server over all its tabs, so a tab has one
// stream, for all jobs, and only while it is visible. It is read with fetch, because EventSource cannot send a key.

import { ApiError, pieces, send, sleep } from "./api.js";
import { report } from "./toasts.js";

const RETRY_MS = 3000;
const LEAST_PAUSE_MS = 600;

/** Each is told of a change, or null if anything may have changed. @type {Set<(change: Change | null) => void>} */
const listeners = new Set();

/** @param {AbortSignal} signal @param {(change: Change | null) => void} listener */
export function listen(signal, listener) {
  if (signal.aborted) return;
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/** @param {AbortSignal} signal @param {(connected: boolean) => void} tell */
export function connect(signal, tell) {
  let visit = new AbortController();
  const restart = () => {
    visit.abort();
    visit = new AbortController();
    if (!document.hidden) follow(AbortSignal.any([signal, visit.signal]), tell);
  };
  document.addEventListener("visibilitychange", restart, { signal });
  restart();
}

/** @param {AbortSignal} signal @param {(connected: boolean) => void} tell */
async function follow(signal, tell) {
  while (!signal.aborted) {
    try {
      const response = await send("v1/events", { signal });
      tell(true);
      for await (const { type, data } of events(response)) {
        const change = type === "reset" ? null : { id: data.id, job: type === "job" ? data : null };
        for (const listener of listeners) listener(change);
      }
    } catch (error) {
      if (error instanceof ApiError && error.status === 403) return; // this key may not read, which each view says
      if (!signal.aborted) tell(false);
    }
    await sleep(RETRY_MS);
  }
}

/** @param {Response} response @returns {AsyncGenerator<ServerEvent>} */
export async function* events(response) {
  for await (const block of pieces(response, "\n\n")) {
    const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s)));
    if (fields.data) yield { id: fields.id, type: fields.event, data: JSON.parse(fields.data) };
  }
}

/**
 * Runs `refresh` now, and again after changes that concern it or every so many seconds until some end, never twice at once.
 * Gives a function that asks for another run straight away.
 * @param {AbortSignal} signal @param {() => Promise<unknown> | void} refresh
 * @param {{concerns?: (change: Change) => unknown, seconds?: number, until?: () => boolean}} when
 */
export async function live(signal, refresh, { concerns, seconds, until }) {
  /** @type {PromiseWithResolvers<void>} */
  let stale = Promise.withResolvers();
  /** @type {PromiseWithResolvers<void>} */
  let urgent = Promise.withResolvers();
  listen(signal, (change) => (!change || concerns?.(change)) && stale.resolve());
  const timer = seconds && setInterval(() => document.hidden || until?.() || stale.resolve(), 1000 * seconds);
  signal.addEventListener("abort", () => clearInterval(timer));

  await refresh();
  (async () => {
    for (let took = 0; ; ) {
      const pause = sleep(Math.max(LEAST_PAUSE_MS, 3 * took)); // a slow server is asked less often
      await Promise.race([Promise.all([stale.promise, pause]), urgent.promise]);
      if (signal.aborted) return;
      [stale, urgent] = [Promise.withResolvers(), Promise.withResolvers()];
      const began = performance.now();
      await Promise.resolve(refresh()).catch(report);
      took = performance.now() - began;
    }
  })();
  return () => urgent.resolve();
}
