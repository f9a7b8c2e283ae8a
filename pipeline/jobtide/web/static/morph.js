// Changes an element into a new version of itself. What is unchanged stays in place, and so keeps its focus, its
// selected text and its scroll position.
import { dropCharts } from "./charts.js";

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || node.dataset?.kind || ""}`;

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.matches(".chart")) {
    old.dataset.chart = fresh.dataset.chart; // its content is Plotly's
  } else if (!old.isEqualNode(fresh)) {
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    morphChildren(old, fresh);
  }
}

function morphChildren(old, fresh) {
  const unused = new Map();
  for (const child of [...old.childNodes].reverse()) {
    if (!unused.has(keyOf(child))) unused.set(keyOf(child), []);
    unused.get(keyOf(child)).push(child);
  }
  const pairs = [...fresh.childNodes].map((child) => [unused.get(keyOf(child))?.pop(), child]);
  for (const gone of [...unused.values()].flat()) {
    dropCharts(gone);
    gone.remove();
  }
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept && (kept === place || isInUse(kept))) place = kept.nextSibling;
    else old.insertBefore(kept ?? child, place);
    if (kept) morph(kept, child);
  }
}

// Moving such an element would reset it, so the nodes that it has overtaken are moved after it instead.
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode) || node.querySelector?.(".scroll");
}
