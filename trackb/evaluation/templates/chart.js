// Line charts in SVG. Everything is placed in per cent, so a chart fits a narrow window or a page without redrawing.

const COLUMNS = 1000; // a chart's own units across and down; longer lines are thinned to this many columns

/** An element with attributes and children. Strings among the children stay text. */
function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** The least of 1, 2 and 5 times a power of ten that reaches `rough`. */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
}

/** The least and greatest finite value in some arrays. */
function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (value < low && Number.isFinite(value)) low = value;
      if (value > high && Number.isFinite(value)) high = value;
    }
  }
  return [low, high];
}

class Axis {
  constructor([low, high], { log = false, margin = 0 } = {}) {
    this.log = log;
    [low, high] = low <= high ? [low, high].map((value) => this.warp(value)) : [0, 1];
    const room = high - low > 1e-9 * Math.abs(high) + 1e-9 ? margin * (high - low) : 0.01;
    [this.low, this.high] = [low - room, high + room];
  }

  warp(value) {
    return this.log ? Math.log10(Math.max(value, 1e-12)) : value;
  }

  /** From 0 at the axis's start to 1 at its end. */
  share(value) {
    return (this.warp(value) - this.low) / (this.high - this.low);
  }

  ticks() {
    const span = this.high - this.low;
    const [low, high] = this.log && span < 1 ? [10 ** this.low, 10 ** this.high] : [this.low, this.high];
    const decades = this.log && span >= 1;
    const step = decades ? Math.ceil(span / 4) : roundStep((high - low) / 5);
    const ticks = [];
    for (let n = Math.floor(low / step); n * step <= high; n++) {
      if (!decades) ticks.push(n * step);
      else ticks.push(...(span < 2.5 ? [1, 3] : [1]).map((factor) => factor * 10 ** (n * step)));
    }
    return ticks.map((tick) => +tick.toPrecision(12)).filter((tick) => Math.abs(this.share(tick) - 0.5) <= 0.5001);
  }
}

/** SVG path data for a line or its dots. Of the points in one column, the first and the extremes are kept. */
function pathOf({ xs, ys, dots, breaks }, x, y) {
  const parts = [];
  let [joined, column, top, bottom] = [false, NaN, 0, 0];
  for (let n = 0; n < xs.length; n++) {
    if (!Number.isFinite(xs[n]) || !Number.isFinite(ys[n])) {
      joined = false;
      continue;
    }
    if (dots && !dots[n]) continue;
    const across = COLUMNS * x.share(xs[n]);
    const height = COLUMNS * (1 - y.share(ys[n]));
    // A dot that is off the scale sits on the edge, where it can still be seen.
    const down = dots ? Math.min(Math.max(height, 0), COLUMNS) : Math.min(Math.max(height, -1e6), 1e6);
    if (Math.round(across) !== column) [column, top, bottom] = [Math.round(across), down, down];
    else if (down >= top && down <= bottom && (joined || dots)) continue;
    [top, bottom] = [Math.min(top, down), Math.max(bottom, down)];
    const point = `${across.toFixed(1)} ${down.toFixed(1)}`;
    parts.push(joined && !dots && !breaks?.[n] ? `L${point}` : `M${point}h.01`);
    joined = true;
  }
  return parts.join("");
}

const percent = (share) => `${(100 * share).toFixed(2)}%`;

/**
 * A titled chart. Each of `lines` has xs, ys, a source {key, colour} and a class, and may have the masks dots and
 * breaks. `marks` are further paths, as [class, data], in the chart's own units.
 */
function chart({ title, xLabel, x, y, lines, marks = [] }) {
  const frame = element("svg:svg", { class: "frame", role: "img", "aria-label": `${title} against ${xLabel}` });
  for (const tick of x.ticks()) {
    const at = percent(x.share(tick));
    frame.append(element("svg:line", { class: "grid", x1: at, x2: at, y1: 0, y2: "100%" }));
    frame.append(element("svg:text", { x: at, y: "100%", dy: "1.5em", "text-anchor": "middle" }, tick));
  }
  const labels = y.ticks().map((tick) => {
    const at = percent(1 - y.share(tick));
    frame.append(element("svg:line", { class: "grid", x1: 0, x2: "100%", y1: at, y2: at }));
    frame.append(element("svg:text", { x: -4, y: at, dy: ".35em", "text-anchor": "end" }, tick));
    return String(tick).length;
  });
  const area = element("svg:svg", { viewBox: `0 0 ${COLUMNS} ${COLUMNS}`, preserveAspectRatio: "none" });
  for (const [kind, d] of marks) area.append(element("svg:path", { class: kind, d }));
  for (const line of lines) {
    const { key, colour } = line.source;
    area.append(element("svg:path", { class: line.kind, stroke: colour, "data-source": key, d: pathOf(line, x, y) }));
  }
  frame.append(area);
  const style = `--gutter: ${Math.max(5, ...labels) + 1}ch`;
  const parts = [element("figcaption", {}, title), frame, element("p", {}, xLabel)];
  return element("figure", { class: "chart", style }, ...parts);
}

/** How boldly a source is drawn. */
const weightOf = (source) => (source.key.startsWith("model") ? "line bold" : "line");

/** One of the report's overview plots: a `Plot` of plots.py. */
function overviewChart(plot, sources) {
  const lines = sources
    .filter((source) => source.key in plot.lines)
    .map((source) => {
      const [xs, ys] = plot.lines[source.key];
      return { xs, ys, source, kind: source.key === "bound" ? "line bound" : weightOf(source) };
    });
  const x = new Axis(extent(lines.map((line) => line.xs)), { log: plot.log_x, margin: 0.03 });
  const y = new Axis(extent(lines.map((line) => line.ys)), { log: plot.log_y, margin: 0.03 });
  return chart({ title: plot.title, xLabel: plot.x_label, x, y, lines });
}
