// The session lives in this origin's storage, which unlike a cookie no other port of the host can see or set.

/** @returns {boolean} */
export const hasSession = () => localStorage.getItem("session") !== null;

/**
 * Makes a request with the session.
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export function ask(url, options) {
  const headers = {
    ...options?.headers,
    "Sigma-Session": localStorage.getItem("session") ?? "",
    "Sigma-Zone": Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
  return fetch(url, { ...options, headers, mode: "same-origin", credentials: "same-origin" });
}

/**
 * Spends the link in the address bar, and leaves there the page that it leads to.
 * @returns {Promise<string>} why it did not work, or "".
 */
export async function logIn() {
  const link = location.hash.slice(1);
  history.replaceState(null, "", location.origin + location.pathname.slice("/login".length) + location.search);
  if (document.body.dataset.login !== "own") {
    return "Another page sent you to this login link, so it was not used. If it is your own, paste it into the address bar.";
  }
  const response = await ask("/session", { method: "POST", headers: { "Sigma-Link": link } });
  if (response.status === 403) return "This link has been used, or has expired. A link works once, within two minutes.";
  if (!response.ok) return `Could not log in: ${await response.text()}`;
  /** @type {{session: string, user: string, before: string}} */
  const { session, user, before } = await response.json();
  // A link in a mail, or a redirect from one, looks like the user's own.
  if (before && before !== user && !confirm(`This link is for ${user}, and you are ${before}. Switch to ${user}?`)) return `The link was for ${user}.`;
  if (before) await ask("/session", { method: "DELETE" }); // Nobody could end it later.
  localStorage.setItem("session", session);
  return "";
}

/** Ends the session in the cell, and only then forgets it. */
export async function logOut() {
  const response = await ask("/session", { method: "DELETE" });
  if (!response.ok && response.status !== 401) throw new Error(await response.text());
  localStorage.removeItem("session");
}
