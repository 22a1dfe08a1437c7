import { ask } from "./session.js";

const mostLines = 3000;
const retryMs = 2000;
const drawMs = 50;

/** @typedef {{index: number, stream: "stdout" | "stderr" | "notice" | "end" | "error", text: string}} Line */

/** @type {{panel: HTMLElement, stop: AbortController} | null} */
let following = null;

/** Follows the log of the page's panel, if it has one. A hidden tab does not: browsers allow a host few connections. */
export function followLog() {
  const panel = document.hidden ? null : /** @type {HTMLElement | null} */ (document.querySelector("[data-log]"));
  if (panel === (following?.panel ?? null)) return;
  following?.stop.abort();
  following = panel && { panel, stop: new AbortController() };
  if (following) follow(following.panel, following.stop.signal);
}

/**
 * @param {HTMLElement} panel
 * @param {AbortSignal} signal
 */
async function follow(panel, signal) {
  const lines = /** @type {HTMLElement} */ (panel.querySelector(".lines"));
  const state = /** @type {HTMLElement} */ (panel.querySelector(".log-state"));
  while (!signal.aborted) {
    try {
      const response = await ask(panel.dataset.log ?? "", { signal });
      if (!response.ok || !response.body) throw new Error(await response.text());
      lines.replaceChildren();
      state.textContent = "Following";
      const last = await read(response.body, lines);
      if (last?.stream === "end") {
        state.textContent = last.text || "The log has ended";
        return;
      }
      state.textContent = `Reconnecting: ${last?.text ?? "the connection broke"}`;
    } catch {
      if (!signal.aborted) state.textContent = "Reconnecting";
    }
    await new Promise((resume) => setTimeout(resume, retryMs));
  }
}

/**
 * Draws a few times a second at most, so that a task that floods its log cannot freeze the page.
 * @param {ReadableStream<BufferSource>} body
 * @param {HTMLElement} lines
 * @returns {Promise<Line | undefined>} the line that closed the stream.
 */
async function read(body, lines) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) return undefined;
    const texts = (rest + value).split("\n");
    rest = texts.pop() ?? "";
    /** @type {Line[]} */
    const batch = texts.slice(-mostLines).map((text) => JSON.parse(text));
    const last = ["end", "error"].includes(batch.at(-1)?.stream ?? "") ? batch.pop() : undefined;
    draw(lines, batch);
    if (last) return last;
    await new Promise((resume) => setTimeout(resume, drawMs));
  }
}

/**
 * @param {HTMLElement} lines
 * @param {Line[]} batch
 */
function draw(lines, batch) {
  const atEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 24;
  for (const line of batch) {
    const row = lines.appendChild(document.createElement("div"));
    row.className = line.stream;
    row.dataset.index = String(line.index);
    row.textContent = line.text;
  }
  for (let extra = lines.childElementCount - mostLines; extra > 0; extra--) lines.firstElementChild?.remove();
  if (atEnd) lines.scrollTop = lines.scrollHeight;
}
