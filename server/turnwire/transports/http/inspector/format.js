// Values as people read them.

const number = new Intl.NumberFormat();
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const date = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
}

export function when(time) {
  const then = new Date(time);
  return (then.toDateString() === new Date().toDateString() ? clock : date).format(then);
}

/** A count that the provider did not give is left out. */
export function usage({ inputTokens, outputTokens, cachedInputTokens, reasoningTokens } = {}) {
  const counts = [
    [inputTokens, "in"],
    [cachedInputTokens || undefined, "cached"],
    [outputTokens, "out"],
    [reasoningTokens || undefined, "reasoning"],
  ];
  return counts
    .filter(([count]) => count !== undefined)
    .map(([count, name]) => `${number.format(count)} ${name}`)
    .join(" · ");
}

/** `TURN_END_REASON_MAX_ROUNDS` as "Max rounds". */
export function reason(name) {
  const words = String(name).replace(/^.*?REASON_/, "");
  return words[0] + words.slice(1).toLowerCase().replaceAll("_", " ");
}

/**
 * Indents JSON that is too long for a line. It is never parsed: that would round large numbers and
 * drop repeated keys, and whoever approves a call must see what was really asked. For the same
 * reason, characters that would reorder the text are escaped.
 */
export function json(source) {
  const text = source.replace(/\p{Bidi_Control}/gu, escaped);
  if (text.length <= 72) return text;
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 12)))}`;
  return text.replace(/"(?:[^"\\]+|\\.)*"?|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newline();
    if (token === "}" || token === "]") return newline() + token;
    return token === ":" ? ": " : token.trim();
  });
}

function escaped(character) {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** The ids that the server makes differ most at their end. */
export function shortId(id) {
  return id.replace(/^(session_)[0-9a-f]{24}([0-9a-f]{8})$/, "$1…$2");
}
