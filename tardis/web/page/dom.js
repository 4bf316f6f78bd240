// Views describe what they show with `h`, and `patch` changes the page as little as it can to match.
// A string only ever becomes a text node or an attribute's value, so users' text cannot become markup.

const SVG = "http://www.w3.org/2000/svg";

class Sketch {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** `h("a.button", {href}, "Open")`. Props are optional; `key` says which of several siblings this one is. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Sketch(tag, props, children);
}

const drawn = new WeakMap(); // element -> its props, and its children by key

export function patch(root, children) {
  const selection = getSelection();
  const selected = selection.isCollapsed ? [] : [selection.anchorNode, selection.focusNode];
  if (!drawn.has(root)) drawn.set(root, { props: {}, nodes: new Map() });
  patchChildren(root, children, { selected, inUse: [document.activeElement, ...selected] });
}

/** A child that is left out (null or false) still counts as a position, so its siblings keep their elements. */
function* keyed(children, path = "") {
  for (const [position, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${position}.`);
    else if (child instanceof Sketch) yield [`${path}${child.tag}:${child.props.key ?? position}`, child];
    else if (child != null && child !== false) yield [path + position, String(child)];
  }
}

function patchChildren(parent, children, user) {
  const before = drawn.get(parent).nodes;
  const nodes = new Map();
  for (const [key, child] of keyed(children)) {
    const node = before.get(key) ?? create(parent, child);
    if (child instanceof Sketch) patchElement(node, child, user);
    else if (node.data !== child && !user.selected.includes(node)) node.data = child;
    nodes.set(key, node);
  }
  for (const [key, node] of before) if (!nodes.has(key)) node.remove();
  drawn.get(parent).nodes = nodes;
  arrange(parent, [...nodes.values()], user);
}

/** Moving an element drops its focus and selection, so the others move around the one that is in use. */
function arrange(parent, nodes, user) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode && user.inUse.some((used) => node.contains(used)))) {
      while (next !== node) {
        const passed = next;
        next = next.nextSibling;
        parent.append(passed);
      }
      next = node.nextSibling;
    } else {
      parent.insertBefore(node, next);
    }
  }
}

function create(parent, child) {
  if (!(child instanceof Sketch)) return document.createTextNode(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  const element = isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  drawn.set(element, { props: {}, nodes: new Map() });
  return element;
}

/** Props are compared with the last drawing, not the page, so what the user typed or opened is left alone. */
function patchElement(element, { props, children }, user) {
  if (drawn.get(element).props === props) return;
  patchChildren(element, children, user);
  const before = drawn.get(element).props;
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (value === before[name] || name === "key") continue;
    if (name.startsWith("on")) element[name] = value ? (event) => void value(event) : null; // A false result would cancel it.
    else if (name === "value" && element.matches("input, select, textarea")) element.value = value ?? "";
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  drawn.get(element).props = props;
}
