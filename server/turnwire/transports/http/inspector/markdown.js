// Reads the Markdown that models write into trees for `patch`. HTML stays text, and an image
// becomes a link, so nothing that a model writes is run or fetched.

import { inSlabs } from "./slabs.js";

const MAX_DEPTH = 8;
const FENCE = /^ {0,3}(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^(?:-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
// No alternative looks past the next mark of its own kind, which keeps the search linear.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /``(?<codeWithTicks>(?:[^`\n]|`(?!`))+)``/,
    /`(?<code>[^`\n]+)`/,
    /(?<image>!?)\[(?<label>[^[\]\n]*)\]\((?<url>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"\n]*")?\)/,
    /\*\*\*(?<both>[^\s*][^*\n]*)\*\*\*/,
    /\*\*(?<strong>[^\s*](?:[^*\n]|\*(?!\*))*)\*\*/,
    /\*(?<em>[^\s*][^*\n]*)(?<!\s)\*/,
    /\b_(?<underscored>[^\s_][^_\n]*)_\b/,
    /~~(?<del>[^\s~][^~\n]*)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

const tree = (tag, children, props) => ({ tag, children, props });

/** The blocks of these lines, each with the `line` that it starts on. */
export function parse(lines, depth = 0) {
  if (depth > MAX_DEPTH) return [tree("p", [lines.join("\n")])];
  const blocks = [];
  for (let at = 0; at < lines.length; ) {
    if (!lines[at].trim()) {
      at++;
      continue;
    }
    const [block, end] = (readerAt(lines, at) ?? paragraph)(lines, at, depth);
    block.line = at;
    blocks.push(block);
    at = end;
  }
  return blocks;
}

/** A reader gives the block that starts at a line, and the line after it. */
function readerAt(lines, at) {
  const line = lines[at];
  if (FENCE.test(line)) return code;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [tree("hr", []), at + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  if (line.includes("|") && TABLE_RULE.test(lines[at + 1] ?? "")) return table;
}

function skip(lines, from, belongs) {
  let at = from;
  while (at < lines.length && belongs(lines[at], at)) at++;
  return at;
}

function paragraph(lines, start) {
  const end = skip(lines, start + 1, (line, at) => line.trim() && !readerAt(lines, at));
  return [tree("p", inSlabs(inline(lines.slice(start, end).join("\n")))), end];
}

function code(lines, start) {
  const [, fence] = FENCE.exec(lines[start]);
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}\\s*$`);
  const end = skip(lines, start + 1, (line) => !closing.test(line));
  return [tree("pre", inSlabs([lines.slice(start + 1, end).join("\n")])), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]);
  return [tree(`h${Math.min(marks.length + 1, 6)}`, inline(text)), at + 1];
}

function quote(lines, start, depth) {
  const end = skip(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return [tree("blockquote", parse(inner, depth + 1)), end];
}

function list(lines, start, depth) {
  const first = ITEM.exec(lines[start])[2];
  const items = [];
  let at = start;
  while (at < lines.length) {
    const [marker, indent, number] = ITEM.exec(lines[at]) ?? [];
    if (!marker || !number !== !first) break;
    const end = skip(lines, at + 1, (line) => !line.trim() || line.startsWith(`${indent}  `));
    const rest = lines
      .slice(at + 1, end)
      .map((line) => line.slice(Math.min(marker.length, Math.max(0, line.search(/\S/)))));
    items.push(tree("li", parse([lines[at].slice(marker.length), ...rest], depth + 1)));
    at = end;
  }
  return [first ? tree("ol", items, { start: Number(first) }) : tree("ul", items), at];
}

function table(lines, start) {
  const end = skip(lines, start + 2, (line) => line.includes("|"));
  const row = (line, tag) => {
    const cells = line
      .trim()
      .replace(/^\||\|$/g, "")
      .split(/(?<!\\)\|/);
    return tree(
      "tr",
      cells.map((cell) => tree(tag, inline(cell.trim()))),
    );
  };
  const body = lines.slice(start + 2, end).map((line) => row(line, "td"));
  return [tree("table", [row(lines[start], "th"), ...body]), end];
}

function inline(text) {
  const trees = [];
  let at = 0;
  for (const match of text.matchAll(INLINE)) {
    if (match.index > at) trees.push(text.slice(at, match.index));
    trees.push(span(match[0], match.groups));
    at = match.index + match[0].length;
  }
  if (at < text.length) trees.push(text.slice(at));
  return trees;
}

function span(source, found) {
  const code = found.code ?? found.codeWithTicks;
  if (found.escaped) return found.escaped;
  if (code) return tree("code", [code]);
  if (found.both) return tree("strong", [tree("em", inline(found.both))]);
  if (found.strong) return tree("strong", inline(found.strong));
  if (found.del) return tree("del", inline(found.del));
  if (!found.url) return tree("em", inline(found.em ?? found.underscored));
  if (!/^(https?:\/\/|mailto:)/i.test(found.url)) return source;
  const label = found.label || found.url;
  const props = { href: found.url, title: found.url, target: "_blank", rel: "noreferrer" };
  return tree("a", found.image ? [`Image: ${label}`] : inline(label), props);
}
