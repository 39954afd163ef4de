// A browser lays out a whole block again when its text grows. So a long block is cut into slabs,
// and only the last one costs anything. A cut depends only on what comes before it.

const CHARS = 4000;

export function inSlabs(trees) {
  const slabs = [[]];
  let size = 0;
  for (let tree of trees) {
    while (typeof tree === "string" && size + tree.length > CHARS) {
      const end = cut(tree, size);
      if (!end || end === tree.length) break;
      slabs.at(-1).push(tree.slice(0, end));
      slabs.push([]);
      tree = tree.slice(end);
      size = 0;
    }
    slabs.at(-1).push(tree);
    size += tree.length ?? 1;
  }
  if (slabs.length === 1) return trees;
  return slabs.map((children) => ({ tag: "span", props: { className: "slab" }, children }));
}

/** After a line, where it cannot be seen, or else after a word. 0 if there is no such place. */
function cut(text, size) {
  const from = Math.max(0, CHARS - size);
  const limit = Math.max(0, 2 * CHARS - size);
  const line = text.slice(from, limit).indexOf("\n");
  return line >= 0 ? from + line + 1 : text.indexOf(" ", limit) + 1;
}
