// A track's plots over time, which share one cursor.

const LEAST_WINDOW = 8; // frames, at the deepest zoom
const TURN_MARGIN = 0.5; // degrees, so that an axis about which nothing turns looks flat

class Timeline {
  /** `panels` is {group: {quantity: title}}; `seek` is called with the frame that the user points at. */
  constructor(root, panels, seek) {
    Object.assign(this, { root, panels, seek });
  }

  load(track) {
    [this.track, this.first, this.count] = [track, 0, track.length];
  }

  /** Show `factor` times as many frames, around one. */
  zoom(factor, frame) {
    const { length } = this.track;
    this.count = Math.min(Math.max(Math.round(this.count * factor), LEAST_WINDOW), length);
    this.first = Math.min(Math.max(frame - Math.floor(this.count / 2), 0), length - this.count);
  }

  holds(frame) {
    return frame >= this.first && frame < this.first + this.count;
  }

  window(values) {
    return values.subarray(this.first, this.first + this.count);
  }

  /** Shading on unscored frames and a tick for each keyframe, as `chart` takes them. */
  marks() {
    const across = Array.from(this.window(this.track.frames.seconds), (time) => COLUMNS * this.x.share(time));
    const [unscored, keyframes] = [new Set(), new Set()];
    const halfStep = Math.max(COLUMNS / this.count / 2, 1);
    across.forEach((at, n) => {
      if (this.track.frames.keyframe[this.first + n]) keyframes.add(`M${Math.round(at)} ${COLUMNS}v-45`);
      if (!this.track.frames.unscored[this.first + n]) return;
      const left = Math.floor(Math.max(at - halfStep, (at + (across[n - 1] ?? 0)) / 2));
      const right = Math.ceil(Math.min(at + halfStep, (at + (across[n + 1] ?? COLUMNS)) / 2));
      unscored.add(`M${left} 0H${right}V${COLUMNS}H${left}z`);
    });
    return [["unscored", [...unscored].join("")], ["keyframes", [...keyframes].join("")]];
  }

  lines(quantity, sources) {
    const [xs, breaks, keyframes] = ["seconds", "after_hole", "keyframe"].map((x) => this.window(this.track.frames[x]));
    return sources.flatMap((source) => {
      const { [quantity]: values, [`${quantity}_bound`]: bound } = this.track.sources[source.key];
      const style = source.key === "noisy" ? { kind: "dots", dots: keyframes } : { kind: weightOf(source) };
      return [
        values && { xs, ys: this.window(values), breaks, source, ...style },
        bound && { xs, ys: this.window(bound), breaks, source, kind: "line bound" },
      ].filter(Boolean);
    });
  }

  /** The lines' whole range, and the dots' as far as twice that beyond it: their wildest would flatten the rest. */
  range(lines, group) {
    const all = extent(lines.map(({ ys, dots }) => (dots ? ys.filter((_, n) => dots[n]) : ys)));
    const [low, high] = extent(lines.filter((line) => !line.dots).map((line) => line.ys));
    const room = high > low ? 2 * (high - low) : Infinity;
    const [bottom, top] = [Math.max(all[0], low - room), Math.min(all[1], high > low ? high + room : Infinity)];
    if (group === "turn") return [bottom - TURN_MARGIN, top + TURN_MARGIN];
    return [group === "center" ? bottom : 0, top];
  }

  draw(sources) {
    this.x = new Axis(extent([this.window(this.track.frames.seconds)]), { margin: 0.01 });
    const marks = this.marks();
    const charts = Object.entries(this.panels).flatMap(([group, titles]) =>
      Object.entries(titles).map(([quantity, title]) => {
        const lines = this.lines(quantity, sources);
        const y = new Axis(this.range(lines, group), { margin: 0.07 });
        const figure = chart({ title, xLabel: "seconds", x: this.x, y, lines, marks });
        figure.dataset.quantity = quantity;
        this.listen(figure.querySelector(".frame"));
        return figure;
      }),
    );
    this.root.replaceChildren(...charts);
  }

  listen(frame) {
    frame.append(element("svg:line", { class: "cursor", y1: 0, y2: "100%" }));
    frame.onpointerdown = frame.onpointermove = (event) => {
      if (!event.buttons) return;
      frame.setPointerCapture(event.pointerId);
      const { left, width } = frame.getBoundingClientRect();
      const chosen = this.track.frameAt(this.x.low + ((event.clientX - left) / width) * (this.x.high - this.x.low));
      this.seek(Math.min(Math.max(chosen, this.first), this.first + this.count - 1));
    };
  }

  moveCursor(frame) {
    const at = percent(this.x.share(this.track.frames.seconds[frame]));
    for (const cursor of this.root.querySelectorAll(".cursor")) {
      cursor.setAttribute("x1", at);
      cursor.setAttribute("x2", at);
    }
  }
}
