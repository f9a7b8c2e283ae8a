// Draws each element of class "chart" from the data that the server put in it.
import { isDragging } from "./zoom.js";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly interprets HTML tags in labels, so they are escaped.
const plain = (text) => String(text ?? "?").replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
const column = (rows, name) => rows.map((row) => row[name]);
const labelWidth = () => document.querySelector(".name")?.offsetWidth ?? 8; // so that a map lines up with the lanes
const band = { type: "rect", line: { width: 0 } };

function level(name, tone, x, y, more = {}) {
  const line = { color: colour(tone), width: 1.5, shape: "hv" };
  return { name, x, y: y ?? x.map(() => 0), mode: "lines", line, fill: "tozeroy", fillcolor: `${colour(tone)}30`, ...more };
}

const millis = (time) => Date.parse(`${time.replace(" ", "T")}Z`);

// Plotly knows no time zones. So times stay in UTC, and the axis and the hover text get their labels from here.
function overTime({ range, ticks, gaps = [] }, width) {
  const shade = { ...band, yref: "paper", y0: 0, y1: 1, fillcolor: `${colour("ink")}30`, layer: "below" };
  const shown = ticks.filter((_, index) => index % Math.ceil((ticks.length * 75) / width) === 0);
  const xaxis = { type: "date", range, hoverformat: " ", tickvals: column(shown, 0), ticktext: column(shown, 1) };
  return { xaxis, shapes: gaps.map(([x0, x1]) => ({ ...shade, x0, x1 })) };
}

function labels(times, zone) {
  const format = new Intl.DateTimeFormat("sv", { timeZone: zone, dateStyle: "short", timeStyle: "medium" });
  return times.map((time) => format.format(millis(time)));
}

const timed = (trace, zone) => ({ ...trace, text: labels(trace.x, zone), hovertemplate: "%{y} at %{text}" });

const figures = {
  queue({ times, levels, ...frame }, width) {
    const waiting = level("Waiting", "timeout", times, levels.waiting, { fill: "none" });
    return [[timed(level("Running", "running", times, levels.running), frame.zone), waiting], overTime(frame, width)];
  },

  usage({ times, levels, ...frame }, width) {
    const dotted = { fill: "none", line: { color: colour("faint"), width: 1.5, dash: "dot", shape: "hv" } };
    const capacity = levels.up ? [level("Up", "faint", times, levels.up, dotted)] : [];
    return [[timed(level("In use", "completed", times, levels.held), frame.zone), ...capacity], overTime(frame, width)];
  },

  use({ lines, ...frame }, width) {
    const traces = Object.entries(lines).map(([name, points]) => ({
      name: plain(name), x: column(points, 0), y: column(points, 1), mode: points.length > 40 ? "lines" : "lines+markers",
      line: { width: 1.5 }, marker: { size: 4 },
    }));
    const legend = { orientation: "h", yanchor: "bottom", y: 1 };
    return [traces.map((trace) => timed(trace, frame.zone)), { ...overTime(frame, width), yaxis: { range: [-2, 102] }, showlegend: traces.length <= 8, legend }];
  },

  churn({ times, levels, slices, width: seconds, ...frame }, width) {
    const bars = (name, tone, counts, sign) => ({
      type: "bar", name, x: column(slices, "at"), y: counts.map((count) => sign * count), customdata: counts,
      width: seconds * 800, hovertemplate: "%{customdata}", marker: { color: colour(tone) },
    });
    const few = Math.max(...levels, ...column(slices, "joined"), ...column(slices, "departed")) < 4;
    const traces = [
      timed(level("Connected", "running", times, levels, { zorder: -1 }), frame.zone),
      bars("Joined", "completed", column(slices, "joined"), 1),
      bars("Left", "failed", column(slices, "departed"), -1),
    ];
    return [traces, { ...overTime(frame, width), barmode: "relative", yaxis: few ? { dtick: 1 } : {} }];
  },

  map({ times, rows, ...frame }, width) {
    const when = labels(times, frame.zone);
    const names = rows.map((row) => plain(row.node));
    const shown = rows.flatMap((row, index) => (row.shown ? [index] : []));
    const labelled = [...rows.keys()].filter((index) => index % Math.ceil(rows.length / 10) === 0);
    const trace = {
      type: "heatmap", x: times, z: column(rows, "shares"), zmin: 0, zmax: 100, showscale: false,
      colorscale: [[0, colour("well")], [1, colour("completed")]],
      text: names.map((name) => when.map((time) => `${name} at ${time}`)), hovertemplate: "%{text}: %{z}%<extra></extra>",
      hoverongaps: false,
    };
    const outline = { ...band, xref: "paper", x0: 0, x1: 1, y0: shown[0] - 0.5, y1: shown.at(-1) + 0.5 };
    const layout = {
      xaxis: overTime(frame, width).xaxis,
      plot_bgcolor: `${colour("ink")}40`,
      yaxis: { autorange: "reversed", rangemode: "normal", tickvals: labelled, ticktext: labelled.map((index) => names[index]), showgrid: false, zeroline: false },
      shapes: shown.length ? [{ ...outline, line: { color: colour("ink"), width: 1.5 } }] : [],
      hovermode: "closest",
      margin: { l: labelWidth(), r: 1, t: 10, b: 8 },
    };
    return [[trace], layout, ({ points }) => isDragging() || location.assign(rows[points[0].y].link)];
  },

  threads(rows, width) {
    const x = rows.map((row) => `${plain(row.node)}<br>${row.process_id} / ${row.thread_id}`);
    const bars = (name, tone, y) => ({ type: "bar", name, x, y, marker: { color: colour(tone) } });
    const useful = rows.map((row) => row.useful_seconds ?? row.seconds);
    const rest = rows.map((row, index) => row.seconds - useful[index]);
    const traces = rest.some(Boolean) ? [bars("Useful", "running", useful), bars("Other", "waiting", rest)] : [bars("Seconds", "running", useful)];
    const widest = 7 * Math.max(...x.flatMap((label) => label.split("<br>")).map((line) => line.length)) + 12;
    const tickvals = x.filter((_, index) => index % Math.ceil((x.length * widest) / (width - 50)) === 0);
    return [traces, { barmode: "stack", xaxis: { type: "category", tickvals } }];
  },
};

const drawn = new WeakMap();
const look = (element) => `${element.offsetWidth} ${colour("ink")} ${element.dataset.chart}`;

async function draw(element) {
  const data = JSON.parse(element.dataset.chart);
  const [traces, own, onClick] = figures[element.dataset.kind](data, element.offsetWidth);
  drawn.set(element, look(element));
  if (data.range && element.dataset.kind !== "use") {
    const [since, until] = data.range.map((time) => millis(time) / 1000);
    Object.assign(element.dataset, { since, seconds: until - since });
  }
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), fixedrange: true, automargin: true };
  const layout = {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: getComputedStyle(element).fontFamily, size: 11.5, color: colour("faint") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("ink") } },
    hovermode: "x unified",
    dragmode: false, // Plotly's own dragging would stop a finger from scrolling
    showlegend: false,
    ...own,
    xaxis: { ...axis, showgrid: false, tickangle: 0, nticks: 7, ...own.xaxis },
    yaxis: { ...axis, rangemode: "tozero", nticks: 6, ticklabelstandoff: 6, ...own.yaxis },
  };
  await Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true, doubleClick: false, showTips: false });
  element.removeAllListeners("plotly_click");
  if (onClick) element.on("plotly_click", onClick);
}

let library;

// Resolves to whether Plotly was loaded. If not, the next call tries again.
function loadLibrary() {
  return (library ??= new Promise((resolve) => {
    const onload = () => resolve(true);
    const onerror = () => {
      library = undefined;
      resolve(false);
    };
    document.head.append(Object.assign(document.createElement("script"), { src: "static/plotly.js", onload, onerror }));
  }));
}

export async function drawCharts() {
  if (!document.querySelector(".chart") || !(await loadLibrary())) return;
  await Promise.all([...document.querySelectorAll(".chart")].filter((each) => drawn.get(each) !== look(each)).map(draw));
}

export function dropCharts(node) {
  for (const element of [node, ...(node.querySelectorAll?.(".chart") ?? [])]) if (drawn.has(element)) Plotly.purge(element);
}
