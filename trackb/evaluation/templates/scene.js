// The 3D view: wireframe boxes over a level grid, projected into an SVG.

const SCENE = 100; // half the picture's width, in its own units
const EYE_DISTANCE = 5; // in radii of what is shown; nearer gives stronger perspective
const TRAIL_FRAMES = 100; // of each center's path, on either side of the cursor
const EDGES = [0, 1, 3, 2, 0, 4, 5, 1, 5, 7, 3, 7, 6, 2, 6, 4]; // one stroke along all twelve

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const along = (from, direction, distance) => from.map((value, axis) => value + distance * direction[axis]);
const scaled = (vector, factor) => vector.map((value) => value * factor);
const unit = (vector) => scaled(vector, 1 / (Math.hypot(...vector) || 1));
const FRAME_AXES = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];

/** Rodrigues' formula. */
function turned(vector, rotvec) {
  const [angle, axis] = [Math.hypot(...rotvec), unit(rotvec)];
  const swung = along(scaled(vector, Math.cos(angle)), cross(axis, vector), Math.sin(angle));
  return along(swung, axis, dot(axis, vector) * (1 - Math.cos(angle)));
}

class View3D {
  constructor(svg, up) {
    this.svg = svg;
    this.up = up;
    const flattest = FRAME_AXES.find((axis) => Math.abs(dot(axis, up)) < 0.7);
    this.east = unit(along(flattest, up, -dot(flattest, up)));
    this.north = cross(up, this.east);
    [this.azimuth, this.elevation, this.zoom] = [0.5, 0.35, 1];
    svg.setAttribute("viewBox", `${-SCENE} ${-0.85 * SCENE} ${2 * SCENE} ${1.7 * SCENE}`);
  }

  /** Frame a track by its `guides`. Returns whether all of it fits, so that the view need not follow the object. */
  load(track, guides) {
    [this.track, this.guides, this.zoom] = [track, guides, 1];
    const [centers, radii] = [[], []];
    for (let frame = 0; frame < track.length; frame++) {
      const boxes = this.guideBoxes(frame);
      if (!boxes.length) continue;
      centers.push(this.middleOf(boxes));
      const radius = ({ center, sides }) => Math.hypot(...along(center, centers.at(-1), -1)) + Math.hypot(...sides) / 2;
      radii.push(Math.max(...boxes.map(radius)));
    }
    const spans = [0, 1, 2].map((axis) => extent([centers.map((center) => center[axis])]));
    this.objectRadius = radii.sort((a, b) => a - b)[Math.floor(0.75 * radii.length)] || 1;
    this.middle = spans.map(([low, high]) => (low + high) / 2 || 0);
    const travel = centers.length ? Math.hypot(...spans.map(([low, high]) => high - low)) : 0;
    this.trackRadius = this.objectRadius + travel / 2;
    return this.trackRadius < 2 * this.objectRadius;
  }

  box(source, frame) {
    const [center, sides, rotvec] = ["", "side_", "rotvec_"].map((kind) => this.track.vector(source, kind, frame));
    if (!center || !sides || !rotvec) return null;
    const corner = (signs) => along(center, turned(sides.map((side, axis) => side * signs[axis]), rotvec), 0.5);
    const corners = () => [0, 1, 2, 3, 4, 5, 6, 7].map((n) => corner([4, 2, 1].map((bit) => (n & bit ? 1 : -1))));
    return { center, sides, corner, corners };
  }

  guideBoxes(frame) {
    return this.guides.map((source) => this.box(source, frame)).filter(Boolean);
  }

  middleOf(boxes) {
    return boxes.reduce((sum, box) => along(sum, box.center, 1 / boxes.length), [0, 0, 0]);
  }

  turn(right, down) {
    this.azimuth -= right;
    this.elevation = Math.min(Math.max(this.elevation + down, -Math.PI / 2), Math.PI / 2);
  }

  /** A point's place in the picture, as "x y"; null if it is behind the eye. */
  project(point) {
    const [right, up, back] = this.eyeAxes.map((axis) => dot(along(point, this.target, -1), axis) / this.radius);
    const scale = (0.8 * SCENE) / (1 - back / EYE_DISTANCE);
    return back < 0.9 * EYE_DISTANCE ? `${(scale * right).toFixed(2)} ${(-scale * up).toFixed(2)}` : null;
  }

  /** Path data for a line through 3D points. It breaks at a null, and at a point behind the eye. */
  stroke(points) {
    const seen = points.map((point) => point && this.project(point));
    return seen.map((place, n) => (place ? `${seen[n - 1] ? "L" : "M"}${place}` : "")).join("");
  }

  /** A grid at a height. Its lines are fixed in the frame, so they slide by as the view follows an object. */
  floor(height) {
    const step = roundStep(this.radius / 4);
    const [half, lines] = [1.4 * this.radius, []];
    const below = along(this.target, this.up, height - dot(this.target, this.up));
    for (const [across, length] of [[this.east, this.north], [this.north, this.east]]) {
      const here = dot(below, across);
      for (let n = Math.ceil((here - half) / step); n * step <= here + half && lines.length < 100; n++) {
        const middle = along(below, across, n * step - here);
        lines.push(this.stroke([along(middle, length, -half), along(middle, length, half)]));
      }
    }
    const label = element("svg:text", { x: 0.96 * SCENE, y: 0.81 * SCENE, "text-anchor": "end" });
    label.append(`grid: ${+step.toPrecision(1)} m`);
    return [element("svg:path", { class: "grid", d: lines.join("") }), label];
  }

  /** The frame's own axes, in a corner. */
  triad() {
    const [x, y] = [-0.83 * SCENE, 0.68 * SCENE];
    return FRAME_AXES.flatMap((axis, n) => {
      const [right, down] = [dot(axis, this.eyeAxes[0]), -dot(axis, this.eyeAxes[1])];
      return [
        element("svg:path", { class: "axis", d: `M${x} ${y}l${10 * right} ${10 * down}` }),
        element("svg:text", { x: x + 14 * right, y: y + 14 * down + 2, "text-anchor": "middle" }, "xyz"[n]),
      ];
    });
  }

  draw(frame, sources, follow) {
    const guides = this.guideBoxes(frame);
    this.target = follow && guides.length ? this.middleOf(guides) : this.middle;
    this.radius = (follow ? 1.1 * this.objectRadius : this.trackRadius) / this.zoom;
    const right = along(scaled(this.east, Math.cos(this.azimuth)), this.north, Math.sin(this.azimuth));
    const back = along(scaled(cross(right, this.up), Math.cos(this.elevation)), this.up, Math.sin(this.elevation));
    this.eyeAxes = [right, cross(back, right), back];

    const base = guides.length ? guides[0].corners() : [this.target];
    const parts = [...this.floor(Math.min(...base.map((corner) => dot(corner, this.up)))), ...this.triad()];
    const camera = this.track.vector("camera", "", frame);
    if (camera && guides.length) {
      const toward = along(camera, guides[0].center, -1);
      const end = along(guides[0].center, unit(toward), Math.min(Math.hypot(...toward), 2 * this.radius));
      parts.push(element("svg:path", { class: "sight", d: this.stroke([guides[0].center, end]) }));
    }
    for (const source of sources) {
      const style = { stroke: source.colour, "data-source": source.key };
      const path = (kind, d) => element("svg:path", { class: kind, d, ...style });
      if (source.key !== "noisy") {
        const near = Array.from({ length: 2 * TRAIL_FRAMES + 1 }, (_, n) => frame - TRAIL_FRAMES + n);
        parts.push(path("trail", this.stroke(near.map((n) => this.track.vector(source.key, "", n)))));
      }
      const box = this.box(source.key, frame);
      if (!box) continue;
      const corners = box.corners();
      const outline = this.stroke(EDGES.map((n) => corners[n])) + this.stroke([box.center, box.corner([1.3, 0, 0])]);
      const filled = source.key === "noisy" && !this.track.frames.keyframe[frame];
      parts.push(path(`box ${weightOf(source)}${filled ? " bound" : ""}`, outline));
    }
    this.svg.replaceChildren(...parts);
  }
}
