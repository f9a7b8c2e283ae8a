// Dragging sideways across the timeline, or across a chart, puts that period in the URL. Dragging down scrolls.

const LEAST = 8; // pixels; less is a click
let drag = null;
let zoomedAt = 0;

// The click that ends a drag comes just after it.
export const isDragging = () => drag !== null || Date.now() - zoomedAt < 500;

function zoomTo(since, until) {
  const url = new URL(location.href);
  const stamp = (seconds) => new Date(seconds * 1000).toISOString().replace(".000", "");
  url.searchParams.delete("last");
  url.searchParams.set("since", stamp(Math.floor(since)));
  url.searchParams.set("until", stamp(Math.floor(until) + 1));
  zoomedAt = Date.now();
  location.assign(url);
}

function span(event) {
  const x = Math.min(Math.max(event.clientX, drag.box.left), drag.box.right);
  return [Math.min(x, drag.from), Math.max(x, drag.from)];
}

function stop() {
  drag?.mark.remove();
  drag = null;
}

document.addEventListener("pointerdown", (event) => {
  const area = event.target.closest("[data-since] .lanes, [data-since] .nsewdrag");
  stop();
  if (!area || event.button || !event.isPrimary) return;
  const mark = Object.assign(document.createElement("div"), { className: "selection" });
  drag = { from: event.clientX, box: area.getBoundingClientRect(), frame: area.closest("[data-since]"), mark };
});

document.addEventListener("pointermove", (event) => {
  if (!drag) return;
  const [left, right] = span(event);
  if (right - left < LEAST) return drag.mark.remove();
  drag.mark.style.left = `${left - drag.frame.getBoundingClientRect().left}px`;
  drag.mark.style.width = `${right - left}px`;
  drag.frame.append(drag.mark);
});

document.addEventListener("pointerup", (event) => {
  if (drag?.mark.isConnected) {
    const { box, frame } = drag;
    // A drag within one bar would also click it.
    document.addEventListener("click", (click) => click.preventDefault(), { once: true });
    zoomTo(...span(event).map((x) => Number(frame.dataset.since) + ((x - box.left) / box.width) * frame.dataset.seconds));
  }
  stop();
});

document.addEventListener("pointercancel", stop);
