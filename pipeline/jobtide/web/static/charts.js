// Draws each element of class "chart" from the data that the server put in it.
import { zoomTo } from "./zoom.js";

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

function overTime({ range, gaps = [] }) {
  const shade = { ...band, yref: "paper", y0: 0, y1: 1, fillcolor: `${colour("ink")}30`, layer: "below" };
  return { xaxis: { type: "date", range, fixedrange: false }, shapes: gaps.map(([x0, x1]) => ({ ...shade, x0, x1 })) };
}

const figures = {
  queue: ({ times, levels, ...frame }) => [
    [level("Running", "running", times, levels.running), level("Waiting", "timeout", times, levels.waiting, { fill: "none" })],
    overTime(frame),
  ],

  usage({ times, levels, ...frame }) {
    const dotted = { fill: "none", line: { color: colour("faint"), width: 1.5, dash: "dot", shape: "hv" } };
    const capacity = levels.up ? [level("Up", "faint", times, levels.up, dotted)] : [];
    return [[level("In use", "completed", times, levels.held), ...capacity], overTime(frame)];
  },

  churn({ slices, width, ...frame }) {
    const x = column(slices, "at");
    const bars = (name, tone, counts, sign) => ({
      type: "bar", name, x, y: counts.map((count) => sign * count), customdata: counts, width: width * 800,
      hovertemplate: "%{customdata}", marker: { color: colour(tone) },
    });
    const few = slices.every((slice) => Math.max(slice.workers, slice.joined, slice.departed) < 4);
    const traces = [
      level("Connected", "running", x, column(slices, "workers"), { connectgaps: true, zorder: -1 }),
      bars("Joined", "completed", column(slices, "joined"), 1),
      bars("Left", "failed", column(slices, "departed"), -1),
    ];
    return [traces, { ...overTime(frame), barmode: "relative", yaxis: few ? { dtick: 1 } : {} }];
  },

  map({ times, rows }) {
    const names = rows.map((row) => plain(row.node));
    const shown = rows.flatMap((row, index) => (row.shown ? [index] : []));
    const labelled = [...rows.keys()].filter((index) => index % Math.ceil(rows.length / 10) === 0);
    const trace = {
      type: "heatmap", x: times, z: column(rows, "shares"), zmin: 0, zmax: 100, showscale: false,
      colorscale: [[0, colour("well")], [1, colour("completed")]],
      text: names.map((name) => times.map(() => name)), hovertemplate: "%{text}: %{z}% at %{x}<extra></extra>",
    };
    const outline = { ...band, xref: "paper", x0: 0, x1: 1, y0: shown[0] - 0.5, y1: shown.at(-1) + 0.5 };
    const layout = {
      xaxis: { type: "date", fixedrange: false },
      yaxis: { autorange: "reversed", rangemode: "normal", tickvals: labelled, ticktext: labelled.map((index) => names[index]), showgrid: false, zeroline: false },
      shapes: shown.length ? [{ ...outline, line: { color: colour("ink"), width: 1.5 } }] : [],
      hovermode: "closest",
      margin: { l: labelWidth(), r: 1, t: 10, b: 8 },
    };
    return [[trace], layout, ({ points }) => location.assign(rows[points[0].y].link)];
  },

  threads(rows) {
    const x = rows.map((row) => `${plain(row.node)}<br>${row.process_id} / ${row.thread_id}`);
    const bars = (name, tone, y) => ({ type: "bar", name, x, y, marker: { color: colour(tone) } });
    const useful = rows.map((row) => row.useful_seconds ?? row.seconds);
    const rest = rows.map((row, index) => row.seconds - useful[index]);
    const traces = rest.some(Boolean) ? [bars("Useful", "running", useful), bars("Other", "waiting", rest)] : [bars("Seconds", "running", useful)];
    return [traces, { barmode: "stack", xaxis: { type: "category", showticklabels: rows.length <= 16, nticks: 16 } }];
  },
};

async function draw(element) {
  const [traces, own, onClick] = figures[element.dataset.kind](JSON.parse(element.dataset.chart));
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), fixedrange: true, automargin: true };
  const layout = {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: getComputedStyle(element).fontFamily, size: 11.5, color: colour("faint") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("ink") } },
    hovermode: "x unified",
    showlegend: false,
    ...own,
    xaxis: { ...axis, showgrid: false, tickangle: 0, nticks: 7, ...own.xaxis },
    yaxis: { ...axis, rangemode: "tozero", nticks: 6, ticklabelstandoff: 6, ...own.yaxis },
  };
  await Plotly.newPlot(element, traces, layout, { displayModeBar: false, responsive: true, doubleClick: false, showTips: false });
  if (onClick) element.on("plotly_click", onClick);
  element.on("plotly_relayout", (change) => {
    const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (ends.every(Boolean)) zoomTo(...ends.map(seconds));
  });
}

// Plotly leaves out the parts of a time that are 0.
function seconds(text) {
  const [day, clock = "00:00"] = text.split(" ");
  return Date.parse(`${day}T${clock.length < 3 ? `${clock}:00` : clock}Z`) / 1000;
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
  await Promise.all([...document.querySelectorAll(".chart:not(.js-plotly-plot)")].map(draw));
}

export function dropCharts() {
  for (const element of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(element);
}
