// Keeps a screen up to date, and keeps the secret of this run for the forms.

const POLL_MILLISECONDS = 500;
/** A slow screen is fetched less often: it may take one part of the time in this many. */
const PAUSE_PER_FETCH = 2;
const PATIENCE_MILLISECONDS = 15_000;
const LIVE_PARTS = ["title", "#identity", "#content"];

/**
 * Takes the secret from the link that the terminal printed, and leaves an address that is safe to
 * share. Unlike a cookie, local storage is not sent to other ports of this host.
 */
function keepSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (secret === null) return;
  history.replaceState(null, "", location.pathname + location.search);
  localStorage.setItem("secret", secret);
}

/** Fills in the secret, unless the server has just refused it. Then the user is asked for it. */
function fillSecret() {
  const label = document.querySelector("#secret");
  const input = label?.querySelector("input");
  if (!label || !input) return;
  const secret = localStorage.getItem("secret");
  if (secret !== null && !label.hasAttribute("data-refused")) {
    // Not a password any more, or the browser would offer to save it.
    input.type = "hidden";
    input.value = secret;
    label.setAttribute("hidden", "");
  }
  input.form?.addEventListener("submit", () => localStorage.setItem("secret", input.value));
}

/**
 * Whether one node may be turned into the other. A link never becomes another link, so that a key
 * press cannot reach an action that the user did not choose.
 * @param {Node} old
 * @param {Node} fresh
 * @returns {boolean}
 */
function isSame(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) return old.nodeName === fresh.nodeName;
  const names = ["id", "data-key", "href"];
  return (
    old.nodeName === fresh.nodeName &&
    names.every((name) => old.getAttribute(name) === fresh.getAttribute(name))
  );
}

/**
 * Changes only what differs, so that the focus, a selection and the scroll position stay.
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  /** @type {ChildNode | null} */
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    /** @type {ChildNode | null} */
    let match = next;
    while (match && !isSame(match, child)) match = match.nextSibling;
    if (match) {
      removeBetween(next, match);
      update(match, child);
      next = match.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  removeBetween(next, null);
}

/**
 * @param {ChildNode | null} first
 * @param {ChildNode | null} end The first that stays.
 */
function removeBetween(first, end) {
  for (let node = first; node && node !== end; ) {
    const following = node.nextSibling;
    node.remove();
    node = following;
  }
}

/** @returns {Promise<boolean>} Whether the server has answered with a screen. */
async function refresh() {
  const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  const text = await fetch(location.href, { signal }).then(
    (response) => response.text().catch(() => ""),
    () => "",
  );
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.querySelector("#content")) return false;
  for (const selector of LIVE_PARTS) {
    const [old, fresh] = [document, page].map((it) => it.querySelector(selector));
    if (old && fresh) update(old, fresh);
  }
  return true;
}

async function follow() {
  for (let pause = POLL_MILLISECONDS; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const began = performance.now();
    const hasAnswered = await refresh();
    document.querySelector("#unreachable")?.toggleAttribute("hidden", hasAnswered);
    const took = hasAnswered ? performance.now() - began : 0;
    pause = Math.max(POLL_MILLISECONDS, took * PAUSE_PER_FETCH);
  }
}

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  document.getElementById("words")?.focus();
}

keepSecret();
fillSecret();
addEventListener("hashchange", keepSecret);
addEventListener("keydown", searchOnSlash);
if (document.body.hasAttribute("data-live")) await follow();
