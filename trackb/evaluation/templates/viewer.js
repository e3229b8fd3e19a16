// The controls of one track: they move one cursor through the 3D view, the plots and the legend's figures.

const LONGEST_PAUSE = 250; // milliseconds between two frames in playback, however far apart they were taken
const KEY_TURN = 0.1; // radians

class Viewer {
  constructor(root, page) {
    this.root = root;
    this.page = page;
    this.scene = new View3D(this.part("scene"), page.up);
    this.timeline = new Timeline(this.part("plots"), page.panels, (frame) => this.seek(frame));
    this.part("slider").oninput = (event) => this.seek(event.target.valueAsNumber);
    this.part("play").onclick = () => this.play(!this.timer);
    this.part("follow").onchange = () => this.drawScene();
    this.part("closer").onclick = () => this.zoomTime(1 / 2);
    this.part("wider").onclick = () => this.zoomTime(2);
    this.part("legend").onchange = () => this.redraw();
    this.listenToScene(this.part("scene"));
    document.addEventListener("keydown", (event) => this.press(event));
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  /** The sources that the legend has ticked, with the models on top. */
  get sources() {
    return this.page.sources.filter(({ key }) => this.root.querySelector(`input[value="${key}"]`)?.checked);
  }

  show(packed) {
    this.play(false);
    this.track = new Track(packed, this.page.columns);
    this.part("follow").checked = !this.scene.load(this.track, ["truth", "model"]);
    this.timeline.load(this.track);
    this.part("slider").max = this.track.length - 1;
    this.frame = 0;
    this.redraw();
  }

  redraw() {
    this.timeline.draw(this.sources);
    this.seek(this.frame);
  }

  drawScene() {
    this.scene.draw(this.frame, this.sources, this.part("follow").checked);
  }

  seek(frame) {
    const { length, frames } = this.track;
    this.frame = frame = Math.min(Math.max(frame, 0), length - 1);
    if (!this.timeline.holds(frame)) return this.zoomTime(1);
    const remarks = [frames.keyframe[frame] ? "keyframe" : "filled", ...(frames.unscored[frame] ? ["unscored"] : [])];
    this.part("slider").value = frame;
    const time = `${frames.seconds[frame].toFixed(2)} s`;
    this.part("now").value = [time, `frame ${frame + 1} of ${length}`, ...remarks].join(", ");
    for (const cell of this.root.querySelectorAll(".legend [data-quantity]")) {
      const value = this.track.sources[cell.dataset.source][cell.dataset.quantity]?.[frame];
      cell.textContent = Number.isFinite(value) ? value.toFixed(value < 0.01 ? 4 : value < 10 ? 3 : 1) : "";
    }
    this.timeline.moveCursor(frame);
    this.drawScene();
  }

  zoomTime(factor) {
    this.timeline.zoom(factor, this.frame);
    this.redraw();
  }

  /** Playback keeps the track's own pace where it can, but waits rather than skip a frame. */
  play(playing) {
    clearTimeout(this.timer);
    this.timer = null;
    this.part("play").textContent = playing ? "Pause" : "Play";
    if (!playing) return;
    const next = () => (this.frame + 1) % this.track.length;
    const pause = 1000 * Math.abs(this.track.frames.seconds[next()] - this.track.frames.seconds[this.frame]);
    this.timer = setTimeout(() => {
      this.play(true);
      this.seek(next());
    }, Math.min(pause || LONGEST_PAUSE, LONGEST_PAUSE));
  }

  turn(right, down, zoom = 1) {
    this.scene.turn(right, down);
    this.scene.zoom = Math.min(Math.max(this.scene.zoom * zoom, 0.02), 50);
    this.drawScene();
  }

  listenToScene(svg) {
    let last = null;
    svg.onpointerdown = (event) => {
      svg.setPointerCapture(event.pointerId);
      last = event;
    };
    svg.onpointermove = (event) => {
      if (!svg.hasPointerCapture(event.pointerId)) return;
      this.turn((event.clientX - last.clientX) / 100, (event.clientY - last.clientY) / 100);
      last = event;
    };
    svg.onwheel = (event) => {
      if (!this.root.contains(document.activeElement)) return; // the reader is only scrolling past
      event.preventDefault();
      this.turn(0, 0, event.deltaY < 0 ? 1.15 : 1 / 1.15);
    };
  }

  /** Keys that would scroll the page act only while the viewer has the focus. */
  press(event) {
    const { key, target } = event;
    const meantForOthers = event.ctrlKey || event.metaKey || event.altKey || target.matches("[type=search], select");
    if (this.root.hidden || meantForOthers) return;
    const stride = event.shiftKey ? 10 : 1;
    const anywhere = {
      ArrowLeft: () => this.seek(this.frame - stride),
      ArrowRight: () => this.seek(this.frame + stride),
      a: () => this.turn(-KEY_TURN, 0),
      d: () => this.turn(KEY_TURN, 0),
      w: () => this.turn(0, -KEY_TURN),
      s: () => this.turn(0, KEY_TURN),
      "+": () => this.zoomTime(1 / 2),
      "-": () => this.zoomTime(2),
    };
    const focused = {
      Home: () => this.seek(0),
      End: () => this.seek(Infinity),
      " ": target.matches("button, [type=checkbox]") ? null : () => this.play(!this.timer),
    };
    const action = anywhere[key] ?? (this.root.contains(target) ? focused[key] : null);
    if (!action) return;
    event.preventDefault();
    action();
  }
}
