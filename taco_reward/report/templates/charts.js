// SPDX-License-Identifier: Apache-2.0
// Draws each chart with Plotly as it comes into view. All share one range of steps. Runs after page.js.
"use strict";
const { runs, charts } = JSON.parse(document.getElementById("chart-data").textContent);
const plots = new Map([...document.querySelectorAll(".plot")].map((node, n) => [node, charts[n]]));
const zoomFields = [form.elements.zoom_from, form.elements.zoom_to];
const lastStep = charts.flat().reduce((last, line) => Math.max(last, line.x.at(-1)), 1);
const inView = new Set();
const drawnFor = new Map();

const nameOf = (line, kind = "name") => runs[line.run][kind] + (line.split === "val" ? " (val)" : "");
// Each value names its own step, since a hover also finds other curves' nearby points.
const valueOf = ({ x, y, first }, n) => `${y[n] ?? "NaN"} ${first ? `at ${first[n]}–${x[n]}` : `at step ${x[n]}`}`;
// Plotly reads tags and entities in a label.
const asText = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function steps() {
  const [from, to] = zoomFields.map((field) => field.valueAsNumber);
  const range = [from >= 0 ? from : 0, to >= 0 ? to : lastStep];
  return range[0] <= range[1] ? range : [0, lastStep];
}

function smooth(values) {
  const reach = Math.max(2, Math.round(values.length / 60));
  return values.map((value, n) => {
    const near = values.slice(Math.max(0, n - reach), n + reach + 1).filter((other) => other !== null);
    return value === null ? null : near.reduce((sum, other) => sum + other) / near.length;
  });
}

function traces(line) {
  const { x, y } = line;
  const color = runs[line.run].colour;
  const smoothed = line.split === "train" && x.length >= 20;
  const raw = {
    x,
    y,
    mode: smoothed ? "lines" : "lines+markers",
    opacity: smoothed ? 0.35 : 1,
    line: { color, width: smoothed ? 1 : 1.5, dash: line.split === "val" ? "dash" : "solid" },
    marker: line.split === "val" ? { color, size: 7, symbol: "diamond-open" } : { color, size: 5 },
    text: y.map((_, n) => `${valueOf(line, n)}, ${asText(nameOf(line, "short"))}`),
    hoverinfo: "text",
  };
  return smoothed ? [raw, { x, y: smooth(y), mode: "lines", line: { color, width: 2 }, hoverinfo: "skip" }] : [raw];
}

async function draw(node) {
  const style = (name) => getComputedStyle(node).getPropertyValue(name);
  const [from, to] = steps();
  const view = [from, to, node.clientWidth, style("--ink")].join();
  const first = !drawnFor.has(node);
  if (drawnFor.get(node) === view) return;
  drawnFor.set(node, view);

  const lines = plots.get(node);
  const values = lines.flatMap((line) => line.y).filter((value) => value !== null);
  const isShare = /rate$|accuracy$|^outcome\/|grounding$/.test(node.parentNode.dataset.metric) && values.every((value) => value >= 0 && value <= 1);
  const axis = { gridcolor: style("--line"), zeroline: false };
  const pad = (to - from) / 40 || 0.5;
  const layout = {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: { l: 30, r: 8, t: 4, b: 20 },
    font: { family: "system-ui, sans-serif", size: 11, color: style("--faint") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: style("--card"), bordercolor: style("--line"), font: { size: 11, color: style("--ink") } },
    // On a touch screen, a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, showgrid: false, range: [from - pad, to + pad], dtick: to - from < 8 ? 1 : undefined, tickformat: "d" },
    yaxis: { ...axis, ...(isShare ? { range: [-0.04, 1.04] } : { autorange: true }), exponentformat: "e", automargin: true },
  };
  await Plotly.react(node, lines.flatMap(traces), layout, { displayModeBar: false, showTips: false, doubleClick: false });
  if (first) {
    node.on("plotly_relayout", (change) => {
      if (!("xaxis.range[0]" in change)) return;
      const range = [Math.floor(change["xaxis.range[0]"]), Math.ceil(change["xaxis.range[1]"])];
      zoomTo(range.map((step) => Math.min(Math.max(step, 0), lastStep)), node);
    });
    node.on("plotly_doubleclick", () => zoomTo(["", ""]));
  }
}

// The chart that was dragged keeps its own range of values.
function zoomTo(range, dragged) {
  zoomFields.forEach((field, n) => (field.value = range[n]));
  writeUrl();
  for (const node of drawnFor.keys()) drawnFor.set(node, null);
  for (const node of inView) if (node !== dragged) draw(node);
}

async function move(node, key) {
  await draw(node);
  const [from, to] = steps();
  const lines = plots.get(node);
  const all = [...new Set(lines.flatMap((line) => line.x))].filter((x) => x >= from && x <= to).sort((a, b) => a - b);
  const now = all.indexOf(Number(node.dataset.step));
  const next = { Home: 0, End: Infinity, ArrowLeft: now < 0 ? Infinity : now - 1, ArrowRight: now + 1 }[key];
  const step = all[Math.max(0, Math.min(next, all.length - 1))];
  if (step === undefined) return;
  node.dataset.step = step;
  Plotly.Fx.hover(node, { xval: step });
  const values = lines.flatMap((line) => {
    const n = line.x.indexOf(step);
    return n < 0 ? [] : [`${valueOf(line, n)}, ${nameOf(line)}`];
  });
  document.getElementById("readout").textContent = values.join("; ");
}

const redraw = () => inView.forEach(draw);
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) isIntersecting && target.clientWidth ? inView.add(target) : inView.delete(target);
    redraw();
  },
  { rootMargin: "200px" },
);
for (const node of plots.keys()) {
  observer.observe(node);
  node.addEventListener("blur", () => drawnFor.has(node) && Plotly.Fx.unhover(node));
  node.addEventListener("keydown", (event) => {
    if (event.altKey || !["ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key)) return;
    event.preventDefault();
    move(node, event.key);
  });
}
for (const field of zoomFields) {
  field.addEventListener("input", () => {
    writeUrl();
    redraw();
  });
}
document.addEventListener("zoom", redraw);
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
