// Makes elements. Strings only ever become text nodes, and the page's policy forbids parsing HTML.

export const byId = (id) => document.getElementById(id);

/** `h("a.button", { href }, "Text")`. The properties may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Makes `parent`, whose children from `offset` on show the trees `before`, show `after` instead.
 * A tree is a string or `{ tag, props, children }`. What has not changed is not touched, so the
 * browser lays out little and a selection survives.
 */
export function patch(parent, before, after, offset = 0) {
  let node = parent.childNodes[offset];
  after.forEach((tree, at) => {
    const old = before[at];
    const next = node?.nextSibling;
    if (!node) parent.append(build(tree));
    else if (typeof tree === "string" && typeof old === "string") setText(node, old, tree);
    else if (isSameElement(old, tree)) patch(node, old.children, tree.children);
    else node.replaceWith(build(tree));
    node = next;
  });
  while (parent.childNodes.length > offset + after.length) parent.lastChild.remove();
}

function setText(node, old, text) {
  if (text === old) return;
  if (text.startsWith(old)) node.appendData(text.slice(old.length));
  else node.data = text;
}

function isSameElement(old, tree) {
  return old.tag === tree.tag && JSON.stringify(old.props) === JSON.stringify(tree.props);
}

function build(tree) {
  if (typeof tree === "string") return document.createTextNode(tree);
  const element = Object.assign(document.createElement(tree.tag), tree.props);
  for (const child of tree.children) element.append(build(child));
  return element;
}
