// One track's numbers, unpacked from the page. pages.py packs them.

class Track {
  /** `columns` names each run of float32 in `packed.values`, as [source, quantity]; a frame's own have source "". */
  constructor(packed, columns) {
    const text = atob(packed.values);
    const bytes = new Uint8Array(text.length);
    for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
    const values = new Float32Array(bytes.buffer);
    this.length = values.length / columns.length;
    this.sources = {};
    columns.forEach(([source, quantity], place) => {
      const offset = packed.offsets[quantity] ?? 0;
      const run = values.subarray(place * this.length, (place + 1) * this.length);
      (this.sources[source] ??= {})[quantity] = Float64Array.from(run, (value) => value + offset);
    });
    this.frames = this.sources[""];
  }

  /** A source's x, y and z of one kind at a frame, such as vector("model", "side_", 0); null where it has none. */
  vector(source, prefix, frame) {
    const vector = [..."xyz"].map((axis) => this.sources[source]?.[prefix + axis]?.[frame]);
    return vector.every(Number.isFinite) ? vector : null;
  }

  /** The frame nearest to a time. */
  frameAt(time) {
    const { seconds } = this.frames;
    const after = seconds.findIndex((value) => value >= time);
    if (after < 0) return this.length - 1;
    return after > 0 && time - seconds[after - 1] < seconds[after] - time ? after - 1 : after;
  }
}
