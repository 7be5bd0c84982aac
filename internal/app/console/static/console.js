// The pages work without this script. It keeps tables current, unfolds the tree in place, and copies commands.
// All that it puts on a page comes from the server as a page, so it never turns text into markup.

/** The server has answered with something other than what was asked for. */
class Refused extends Error {}

/** @param {number} seconds */
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/**
 * Redirects are not followed, since the only one is to the page for signing in.
 * @param {string} address
 */
async function get(address) {
  const response = await fetch(address, { redirect: "manual" });
  if (response.ok) return response;
  throw response.status === 429 || response.status >= 500 ? new Error(response.statusText) : new Refused();
}

/** @param {string} address */
async function getPage(address) {
  return new DOMParser().parseFromString(await (await get(address)).text(), "text/html");
}

/** @param {ParentNode} within */
function enhance(within) {
  for (const button of within.querySelectorAll("[data-copy]")) button.removeAttribute("hidden");
  for (const twist of within.querySelectorAll("a.twist")) twist.setAttribute("role", "button");
}

/**
 * Replaces a part of the page, and keeps the focus and the scrolling where they were.
 * @param {Element} old
 * @param {Element} next
 */
function replace(old, next) {
  const focusable = "a, button, [tabindex]";
  const focused = document.activeElement;
  const position = focused ? [...old.querySelectorAll(focusable)].indexOf(focused) : -1;
  const scrolled = [...old.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  enhance(next);
  old.replaceWith(next);
  next.querySelectorAll(".scroll").forEach((table, i) => (table.scrollLeft = scrolled[i] ?? 0));
  if (position < 0) return;
  const candidates = [...next.querySelectorAll(focusable)];
  const href = focused?.getAttribute("href");
  const same = candidates.find((link) => href && link.getAttribute("href") === href) ?? candidates[position];
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** @param {"Live" | "Reconnecting"} state */
function showLiveness(state) {
  const pill = document.getElementById("liveness");
  if (!pill || pill.textContent === state) return;
  pill.textContent = state;
  pill.className = state === "Live" ? "pill good" : "pill waiting";
  pill.hidden = false;
}

/** Fetches the page again when the server tells of a change at data-changes, or after data-every seconds. */
async function keepCurrent() {
  for (let live; (live = document.getElementById("live")) && (live.dataset.changes || live.dataset.every); ) {
    try {
      if (live.dataset.changes) {
        // If the watch fails, the page itself tells whether anything is wrong.
        await Promise.all([get(live.dataset.changes).catch(() => pause(5)), pause(1)]);
      } else {
        await pause(Number(live.dataset.every));
      }
      // Nobody is looking, or somebody is about to copy.
      while (document.hidden || (!getSelection()?.isCollapsed && getSelection()?.containsNode(live, true))) await pause(0.5);
      const page = await getPage(location.href);
      for (const id of ["live", "warnings"]) {
        const [old, next] = [document.getElementById(id), page.getElementById(id)];
        if (old && next) replace(old, next);
      }
      showLiveness("Live");
    } catch (error) {
      if (error instanceof Refused) return location.reload(); // the page says why
      showLiveness("Reconnecting");
      await pause(5);
    }
  }
}

/**
 * Returns the list of workspaces on the page that a link leads to. If there is none, it follows the link.
 * @param {HTMLAnchorElement} link
 */
async function levelAt(link) {
  link.ariaBusy = "true";
  const page = await getPage(link.href).catch(() => null);
  const list = page?.querySelector("#warnings > *") ? null : page?.querySelector("#tree > ul");
  link.ariaBusy = null;
  if (list) enhance(list);
  else location.assign(link.href);
  return list;
}

/** @param {HTMLAnchorElement} twist */
async function toggle(twist) {
  const item = twist.closest("li");
  const list = item?.querySelector(":scope > ul") ?? (await levelAt(twist));
  if (!item || !list) return;
  const open = twist.ariaExpanded !== "true";
  item.append(list);
  list.toggleAttribute("hidden", !open);
  twist.ariaExpanded = String(open);
}

/** @param {HTMLAnchorElement} more */
async function showMore(more) {
  const items = [...((await levelAt(more))?.children ?? [])];
  more.closest("li")?.replaceWith(...items);
  items[0]?.querySelector("a")?.focus();
}

/** @param {Element} button */
async function copy(button) {
  const text = button.parentElement?.querySelector("code")?.textContent ?? "";
  button.textContent = await navigator.clipboard.writeText(text).then(() => "Copied", () => "Not allowed");
  await pause(2);
  button.textContent = "Copy";
}

document.addEventListener("click", (event) => {
  const target = event.target;
  if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.matches("[data-copy]")) void copy(target);
  if (target instanceof HTMLAnchorElement && target.matches(".twist, .more")) {
    event.preventDefault();
    if (!target.ariaBusy) void (target.matches(".twist") ? toggle(target) : showMore(target));
  }
});

document.addEventListener("keydown", (event) => {
  const target = event.target;
  if (!(target instanceof HTMLElement) || target.matches("input, textarea, select") || event.ctrlKey || event.metaKey) return;
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  } else if (event.key === " " && target.matches("a.twist")) {
    event.preventDefault();
    target.click();
  }
});

enhance(document);
if (document.getElementById("live")?.dataset.changes) showLiveness("Live");
void keepCurrent();
