import { setMaxListeners } from "node:events";

/** Any number of calls may share a signal, which Node would take for a leak past ten. */
export function listen(signal: AbortSignal | undefined, onAbort: () => unknown): void {
  if (!signal) return;
  setMaxListeners(0, signal);
  signal.addEventListener("abort", onAbort);
}
