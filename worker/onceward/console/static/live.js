// Keeps a live view fresh. Every view works without this, and then needs reloading by hand.
"use strict";

const REFRESH_MS = 5000;
const PATIENCE_MS = 30000;

// Swapping the page would take away what its reader is copying or has tabbed to.
const isInUse = (main) => !getSelection().isCollapsed || main.querySelector(":focus-visible") !== null;

async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (fresh === null) throw new Error("This is not a page of the console.");
  if (isInUse(main)) return;
  for (const open of main.querySelectorAll("details[open]")) page.getElementById(open.id)?.setAttribute("open", "");
  document.title = page.title;
  main.replaceWith(fresh);
}

async function tick() {
  const main = document.querySelector("main[data-live]");
  if (main === null) return;
  if (!document.hidden) {
    document.getElementById("stale").hidden = await refresh(main).then(() => true, () => false);
  }
  setTimeout(tick, REFRESH_MS);
}

setTimeout(tick, REFRESH_MS);
