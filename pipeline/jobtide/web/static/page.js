// Keeps the page up to date as new events arrive.
import { drawCharts, dropCharts } from "./charts.js";
import { isDragging } from "./zoom.js";

const EVERY = 2000;
const STALE = 60_000; // reload at least this often, because a source can go silent without any event

let fetchedAt = Date.now();

async function refresh() {
  const reply = await fetch("version");
  if (!reply.ok) throw new Error(reply.statusText);
  const changed = (await reply.text()) !== document.querySelector("main").dataset.version;
  if (!changed && Date.now() - fetchedAt < STALE) return;
  const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  if (!page.querySelector("main")) throw new Error("not a page");
  if (isDragging()) return;
  fetchedAt = Date.now();
  dropCharts();
  for (const part of page.querySelectorAll("[data-live]")) document.getElementById(part.id).replaceWith(part);
  document.title = page.title;
}

async function follow() {
  const offline = document.getElementById("offline");
  try {
    if (!document.hidden) await refresh();
    await drawCharts();
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(follow, EVERY);
}

// Empty fields stay out of the URL.
document.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

setTimeout(follow, EVERY);
await drawCharts();
