// The report's table of tracks: search it, sort it, and choose a row.

const PAGE_ROWS = 10;
const alphabetical = new Intl.Collator(undefined, { numeric: true }).compare;

class TrackTable {
  /** `listing` is from listing.py; `choose` is called with the row that the user picks. */
  constructor(root, listing, choose) {
    Object.assign(this, { root, listing, choose, start: 0, descending: true });
    this.search = root.querySelector("[type=search]");
    this.metric = root.querySelector("select");
    this.columns = this.makeColumns();
    this.sortedBy = this.columns.find((column) => column.key === "model");
    this.search.oninput = this.metric.onchange = () => this.arrange();
    root.querySelector(".previous").onclick = () => this.turnTo(this.start - PAGE_ROWS);
    root.querySelector(".next").onclick = () => this.turnTo(this.start + PAGE_ROWS);
    root.querySelector("thead tr").append(...this.columns.map((column) => this.heading(column)));
    this.arrange();
  }

  makeColumns() {
    const score = (key) => (row) => row.scores[this.metric.value][Object.keys(this.listing.methods).indexOf(key)];
    const fixed = (value) => value?.toFixed(4) ?? "-";
    const change = (row) => {
      const [model, kalman] = [score("model")(row), score("kalman")(row)];
      return model === null || kalman === null ? null : model - kalman;
    };
    return [
      ...["video", "object", "category"].map((key) => ({ key, title: key, value: (row) => row[key], words: true })),
      { key: "frames", title: "scored frames", value: (row) => row.frames },
      ...Object.entries(this.listing.methods).map(([key, title]) => ({ key, title, value: score(key), text: fixed })),
      { key: "change", title: `${this.listing.methods.model} − kalman`, value: change, text: fixed },
    ];
  }

  heading(column) {
    const button = element("button", { type: "button" }, column.title);
    column.heading = element("th", { scope: "col", class: column.words ? "words" : "" }, button);
    column.heading.onclick = () => {
      this.descending = this.sortedBy === column ? !this.descending : !column.words;
      this.sortedBy = column;
      this.arrange();
    };
    return column.heading;
  }

  /** Keep the rows that have every word searched for, and sort them. A row with no figure goes last. */
  arrange() {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const { value, words: isText } = this.sortedBy;
    const sign = this.descending ? -1 : 1;
    this.rows = this.listing.rows
      .filter((row) => {
        const text = [row.video, row.object, row.category, row.caption].join(" ").toLowerCase();
        return words.every((word) => text.includes(word));
      })
      .map((row) => [value(row), row])
      .sort(([a], [b]) => (a === null) - (b === null) || sign * (isText ? alphabetical(a, b) : a - b))
      .map(([, row]) => row);
    for (const { heading } of this.columns) heading.removeAttribute("aria-sort");
    this.sortedBy.heading.setAttribute("aria-sort", this.descending ? "descending" : "ascending");
    this.turnTo(0);
  }

  turnTo(start) {
    this.start = start;
    const shown = this.rows.slice(start, start + PAGE_ROWS);
    this.root.querySelector("tbody").replaceChildren(...shown.map((row) => this.line(row)));
    this.root.querySelector(".previous").disabled = start === 0;
    this.root.querySelector(".next").disabled = start + PAGE_ROWS >= this.rows.length;
    const count = `${start + 1} to ${start + shown.length} of ${this.rows.length.toLocaleString("en")}`;
    this.root.querySelector(".count").value = shown.length ? count : "No track matches.";
  }

  line(row) {
    const cells = this.columns.map(({ title, value, words, text = String }) =>
      element("td", { "data-label": title, class: words ? "words" : "" }, text(value(row))),
    );
    const line = element("tr", { tabindex: 0, title: row.caption, "aria-current": row === this.chosen }, ...cells);
    line.onclick = () => this.choose(row);
    line.onkeydown = (event) => event.key === "Enter" && this.choose(row);
    return line;
  }

  mark(row) {
    this.chosen = row;
    this.turnTo(this.start);
  }
}
