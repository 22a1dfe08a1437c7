// Keys that work outside a field. The dialog in the layout lists them.

/** @type {Record<string, string>} */
const targets = { c: "#tab-cell", j: "#tab-jobs", m: "#tab-machines", u: "#tab-quota", h: "#tab-history", q: "#tab-query" };

let afterG = false;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement | null} */ (document.querySelector(selector));

export function showKeys() {
  /** @type {HTMLDialogElement | null} */ (find("#keys"))?.showModal();
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select, textarea")) {
    if (event.key === "Escape") target.blur();
    return;
  }
  const going = afterG;
  afterG = event.key === "g";
  if (event.key === "/") {
    event.preventDefault();
    (find("#where") ?? find("#ask"))?.focus();
  } else if (event.key === "?") {
    showKeys();
  } else if (going && event.key in targets) {
    find(targets[event.key])?.click();
  }
}
