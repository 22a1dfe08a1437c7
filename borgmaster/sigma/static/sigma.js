// Fetches the page that the address bar names, keeps it fresh, and turns links and forms into such fetches.

import { onKey, showKeys } from "./keys.js";
import { followLog } from "./logs.js";
import { patch } from "./patch.js";
import { ask, hasSession, logIn, logOut } from "./session.js";

const refreshMs = 5000;
// A page that is slow to make is refreshed less often, so that open tabs cost a large cell little.
const restPerWork = 30;

/** @param {string} id */
const byID = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

let loading = new AbortController();
let timer = 0;
/** The path and query of the page on the screen. */
let shown = "";
/** What the banner says, for want of worse, until the user moves on. */
let notice = "";

/** @param {string} text "" hides the banner. */
function warn(text) {
  byID("banner").textContent = text;
}

/** @param {string} reason */
function showLoggedOut(reason) {
  loading.abort();
  clearTimeout(timer);
  shown = "";
  document.title = "Log in · Sigma";
  byID("app").replaceChildren(/** @type {HTMLTemplateElement} */ (byID("logged-out")).content.cloneNode(true));
  byID("reason").textContent = reason;
  warn("");
  followLog();
}

/** @param {"visit" | "return" | "refresh"} why */
async function load(why) {
  if (!hasSession()) return showLoggedOut("");
  loading.abort();
  clearTimeout(timer);
  const { signal } = (loading = new AbortController());
  const url = location.pathname + location.search;
  const began = performance.now();
  document.body.classList.toggle("loading", why !== "refresh");
  try {
    const response = await ask(url, { signal });
    const text = await response.text();
    if (response.status === 401) {
      localStorage.removeItem("session");
      return showLoggedOut("Your session has ended.");
    }
    if (!response.headers.get("Content-Type")?.startsWith("text/html")) throw new Error(text);
    show(new DOMParser().parseFromString(text, "text/html"), url, why);
    if (byID("main").hasAttribute("data-still")) return;
  } catch (error) {
    if (signal.aborted) return;
    const cause = error instanceof TypeError ? "it does not answer" : /** @type {Error} */ (error).message.trim();
    warn(`Cannot reach the cell: ${cause}. ${shown ? "What you see may be out of date. " : ""}Trying again.`);
  } finally {
    if (loading.signal === signal) document.body.classList.remove("loading");
  }
  timer = setTimeout(refresh, Math.min(Math.max(refreshMs, restPerWork * (performance.now() - began)), 60_000));
}

function refresh() {
  if (!document.hidden && hasSession()) load("refresh");
}

/**
 * @param {Document} page
 * @param {string} url
 * @param {"visit" | "return" | "refresh"} why
 */
function show(page, url, why) {
  const samePath = shown.split("?")[0] === location.pathname;
  const first = shown === "";
  const next = /** @type {HTMLElement} */ (page.getElementById("app"));
  if (samePath) patch(byID("app"), next);
  else byID("app").replaceWith(next);
  if (url !== shown) for (const form of document.forms) form.reset();
  document.title = page.title;
  shown = url;
  warn(notice);
  followLog();
  if (why === "return") scrollTo(0, history.state?.scroll ?? 0);
  else if (!samePath) scrollTo(0, 0);
  if (!samePath && !first) byID("main").focus({ preventScroll: true });
  if (!samePath && location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

/** @param {string} url */
function visit(url) {
  notice = "";
  history.replaceState({ scroll: scrollY }, "");
  history.pushState(null, "", url);
  load("visit");
}

/** @type {Record<string, () => void>} */
const actions = {
  theme() {
    const root = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const now = root.dataset.theme === "system" ? system : root.dataset.theme;
    const next = now === "dark" ? "light" : "dark";
    root.dataset.theme = next === system ? "system" : next;
    localStorage.setItem("theme", root.dataset.theme);
  },
  keys: showKeys,
  logout: () => logOut().then(() => showLoggedOut("You have logged out."), (error) => warn(`Could not log out: ${error.message}`)),
};

addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target).closest("a[href^='/'], [data-action]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const action = target.getAttribute("data-action");
  if (action) actions[action]();
  else visit(target.getAttribute("href") ?? "/");
});

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.method === "dialog") return;
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value)).toString();
  visit((form.getAttribute("action") ?? location.pathname) + (query && `?${query}`));
});

addEventListener("change", (event) => {
  if (event.target instanceof HTMLSelectElement && event.target.form?.hasAttribute("data-instant")) event.target.form.requestSubmit();
});
addEventListener("keydown", onKey);
addEventListener("popstate", () => location.pathname + location.search !== shown && load("return"));
addEventListener("storage", (event) => event.key === "session" && load("refresh"));
document.addEventListener("visibilitychange", () => {
  followLog();
  if (shown === "" || !byID("main").hasAttribute("data-still")) refresh();
});

history.scrollRestoration = "manual";
const problem = document.body.dataset.login ? await logIn().catch(() => "Could not log in: the cell does not answer.") : "";
if (hasSession()) {
  notice = problem && `${problem} You are still logged in as before.`;
  load("return");
} else {
  showLoggedOut(problem);
}
