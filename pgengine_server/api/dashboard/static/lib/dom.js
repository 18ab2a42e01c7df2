// Building and updating the page. Nothing here parses markup, so users' text can only ever be text.

/** @type {WeakMap<Node, Record<string, Function>>} */
const handlers = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  handlers.get(/** @type {Node} */ (event.currentTarget))?.[event.type]?.(event);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Props} props @param {Child[]} children
 */
function fill(element, props, children) {
  for (const [name, value] of Object.entries(props)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) {
      handlers.set(element, { ...handlers.get(element), [name.slice(2)]: value });
      element.addEventListener(name.slice(2), dispatch);
    } else if (name === "style") {
      for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
    } else element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child == null || child === false || child === "") return [];
  return [child instanceof Node ? child : new Text(String(child))];
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Props} props @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Props} props @param {Child[]} children */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/** For content with state of its own, such as a form or a plot. @param {Element} parent @param {Child[]} children */
export function replace(parent, ...children) {
  parent.replaceChildren(...nodes(children));
}

/**
 * Makes the parent's content look like these children by changing what differs, so that a live update keeps the
 * focus, a selection and a click in progress. Children are matched by `data-key`, else by position.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const wanted = nodes(children).map((node, index) => {
    const kept = old.get(keyOf(node, index));
    old.delete(keyOf(node, index));
    if (kept) patch(kept, node);
    return kept ?? node;
  });
  for (const node of old.values()) node.remove();
  wanted.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Node} node @param {number} index */
function keyOf(node, index) {
  return `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || index}`;
}

/** @param {Node} kept @param {Node} fresh */
function patch(kept, fresh) {
  if (!(kept instanceof HTMLElement || kept instanceof SVGElement)) {
    if (kept.nodeValue !== fresh.nodeValue) kept.nodeValue = fresh.nodeValue;
    return;
  }
  const model = /** @type {HTMLElement} */ (fresh);
  for (const name of kept.getAttributeNames()) if (!model.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of model.attributes) {
    if (name === "style") kept.style.cssText = value;
    else if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  if (kept instanceof HTMLInputElement) kept.checked = model.hasAttribute("checked");
  handlers.set(kept, handlers.get(fresh) ?? {});
  for (const type in handlers.get(fresh)) kept.addEventListener(type, dispatch);
  update(kept, [...fresh.childNodes]);
}
