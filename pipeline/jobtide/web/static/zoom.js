// Dragging across the timeline, or across a chart, puts that period in the URL.
const LEAST = 6; // pixels; less is a click

let drag = null;

export const isDragging = () => drag !== null;

export function zoomTo(since, until) {
  const url = new URL(location.href);
  const stamp = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
  url.searchParams.delete("last");
  url.searchParams.set("since", stamp(Math.floor(since)));
  url.searchParams.set("until", stamp(Math.floor(until) + 1));
  location.assign(url);
}

function span(event) {
  const x = Math.min(Math.max(event.clientX, drag.box.left), drag.box.right);
  return [Math.min(x, drag.from), Math.max(x, drag.from)];
}

document.addEventListener("mousedown", (event) => {
  const lanes = event.target.closest("[data-since] .lanes");
  if (!lanes || event.button) return;
  const mark = Object.assign(document.createElement("div"), { className: "selection" });
  drag = { from: event.clientX, box: lanes.getBoundingClientRect(), timeline: lanes.closest(".timeline"), mark };
});

document.addEventListener("mousemove", (event) => {
  if (!drag) return;
  const [left, right] = span(event);
  if (right - left < LEAST) return drag.mark.remove();
  drag.mark.style.left = `${left - drag.timeline.getBoundingClientRect().left}px`;
  drag.mark.style.width = `${right - left}px`;
  drag.timeline.append(drag.mark);
});

document.addEventListener("mouseup", (event) => {
  if (!drag) return;
  const { box, timeline, mark } = drag;
  const { since, seconds } = timeline.dataset;
  if (mark.isConnected) {
    // A drag within one bar would also click it.
    document.addEventListener("click", (click) => click.preventDefault(), { once: true });
    zoomTo(...span(event).map((x) => Number(since) + ((x - box.left) / box.width) * seconds));
  }
  mark.remove();
  drag = null;
});
