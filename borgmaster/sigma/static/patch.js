/**
 * Makes a node like a newer one, touching only what differs, so that focus, selection and scrolling stay.
 * An element is left alone while its data-keep is the same.
 * @param {ChildNode} old
 * @param {ChildNode} next
 */
export function patch(old, next) {
  if (old.isEqualNode(next)) return;
  if (!(old instanceof Element && next instanceof Element) || old.tagName !== next.tagName || old.id !== next.id) {
    old.replaceWith(next);
    return;
  }
  if (old.hasAttribute("data-keep")) {
    if (old.getAttribute("data-keep") !== next.getAttribute("data-keep")) old.replaceWith(next);
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!next.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, next);
}

/**
 * Pairs children by id where they have one, so that a section that comes or goes leaves the others be.
 * @param {Element} old
 * @param {Element} next
 */
function patchChildren(old, next) {
  const idOf = (/** @type {Node | null} */ node) => (node instanceof Element ? node.id : "");
  const present = new Set([...old.children].map(idOf));
  let here = old.firstChild;
  for (const child of [...next.childNodes]) {
    const id = idOf(child);
    while (id && present.has(id) && here && idOf(here) !== id) {
      const gone = here;
      here = here.nextSibling;
      gone.remove();
    }
    if (here && idOf(here) === id) {
      const paired = here;
      here = here.nextSibling;
      patch(paired, child);
    } else {
      old.insertBefore(child, here);
    }
  }
  while (here?.nextSibling) here.nextSibling.remove();
  here?.remove();
}
