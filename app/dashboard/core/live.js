// Follows the event stream. EventSource cannot send a token, so this reads it with fetch.

import { request } from "./api.js";

const SILENCE_MS = 40_000; // the server sends a sign of life every 15 seconds
const FIRST_RETRY_MS = 500;
const LONGEST_RETRY_MS = 8_000;

/** Calls `onChange` when events arrive, and `onConnection` with whether it is open. Never returns. */
export async function follow({ onChange, onConnection }) {
  let lastEventId = null;
  let retryMs = FIRST_RETRY_MS;
  for (;;) {
    try {
      for await (const text of stream(lastEventId, () => onConnection(true))) {
        retryMs = FIRST_RETRY_MS;
        const id = [...text.matchAll(/^id: (\d+)$/gm)].at(-1)?.[1];
        if (id) {
          lastEventId = id;
          onChange();
        }
      }
    } catch {
      // It is opened again below, however it ended.
    }
    if (document.hidden) {
      lastEventId = null; // the page loads afresh when it is shown, so there is nothing to catch up on
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      continue;
    }
    onConnection(false);
    await new Promise((resolve) => setTimeout(resolve, retryMs));
    retryMs = Math.min(2 * retryMs, LONGEST_RETRY_MS);
  }
}

/** Yields whole lines, as many as have arrived. */
async function* stream(lastEventId, onOpen) {
  // A browser allows a server six connections in all, so a hidden tab gives up its own.
  if (document.hidden) return;
  const connection = new AbortController();
  document.addEventListener("visibilitychange", () => connection.abort(), { signal: connection.signal });
  const hangUpLater = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let watchdog = hangUpLater();
  try {
    const options = {
      query: { cursor: "now" },
      headers: lastEventId && { "Last-Event-ID": lastEventId },
      signal: connection.signal,
    };
    const body = await request("GET", "events/stream", options, (response) => response.body);
    onOpen();
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let pending = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = hangUpLater();
      pending += chunk.value;
      const end = pending.lastIndexOf("\n") + 1;
      yield pending.slice(0, end);
      pending = pending.slice(end);
    }
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}
