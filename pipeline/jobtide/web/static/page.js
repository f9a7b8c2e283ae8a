// Keeps the page up to date as new events arrive.
import { drawCharts } from "./charts.js";
import { morph } from "./morph.js";
import { isDragging } from "./zoom.js";

const EVERY = 2000;
const STALE = 60_000; // reload at least this often, because a source can go silent without any event
const PATIENCE = 30_000; // a server that hangs, or a link that has dropped, gives no error
const offline = document.getElementById("offline");
let fetchedAt = Date.now();

// `fetch` refuses an address with a password in it. The browser remembers the one that the page was opened with.
function get(address) {
  return fetch(Object.assign(new URL(address, location.href), { username: "", password: "" }), { signal: AbortSignal.timeout(PATIENCE) });
}

async function refresh() {
  const reply = await get("version");
  if (!reply.ok) throw new Error(reply.statusText);
  const changed = (await reply.text()) !== document.querySelector("main").dataset.version;
  if (!changed && Date.now() - fetchedAt < STALE) return;
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  if (!page.querySelector("main[data-version]")) throw new Error("not a page");
  if (isDragging()) return;
  fetchedAt = Date.now();
  for (const part of page.querySelectorAll("[data-live]")) morph(document.getElementById(part.id), part);
  document.title = page.title;
}

async function follow() {
  try {
    if (!document.hidden) await refresh();
    offline.hidden = true;
    drawCharts(); // not awaited, as its library may never arrive
  } catch {
    offline.hidden = false;
  }
  setTimeout(follow, EVERY);
}

// Empty fields stay out of the URL.
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

// After Back, a browser would show what was typed for the next page, beside this page's data.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector("form").reset());

const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zones = new Set([ownZone, "UTC", ...Intl.supportedValuesOf("timeZone")]);
document.getElementById("zones").append(...[...zones].map((zone) => new Option("", zone)));

// A menu closes at a click elsewhere, or at Escape.
const closeMenus = (except) => document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = menu.contains(except)));
document.addEventListener("click", ({ target }) => closeMenus(target));
document.addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));

offline.hidden = true;
offline.classList.remove("unstarted");
setTimeout(follow, EVERY);
await drawCharts();
