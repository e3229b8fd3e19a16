// The report: its overview plots, and the table that chooses what the viewer shows.

const page = JSON.parse(document.getElementById("data").textContent);
const viewer = new Viewer(document.querySelector(".viewer"), page);
const chosen = document.getElementById("chosen");

for (const [name, plots] of Object.entries(page.overview)) {
  document.getElementById(name).append(...plots.map((plot) => overviewChart(plot, page.sources)));
}

function show(row) {
  table.mark(row);
  chosen.querySelector("h3").textContent = `Track ${row.object} of video ${row.video}`;
  chosen.querySelector(".caption").textContent = [...new Set([row.category, row.caption])].filter(Boolean).join(" · ");
  chosen.querySelector("code").textContent = `${page.listing.command} ${row.options}`;
  chosen.querySelector(".absent").hidden = Boolean(row.packed);
  viewer.root.hidden = !row.packed;
  if (row.packed) viewer.show(row.packed);
  else viewer.play(false);
}

function choose(row) {
  show(row);
  chosen.scrollIntoView({ block: "nearest" });
  viewer.root.focus({ preventScroll: true });
}

const table = new TrackTable(document.getElementById("listing"), page.listing, choose);
for (const button of document.querySelectorAll("[data-example]")) {
  button.onclick = () => choose(page.listing.rows[page.listing.examples[button.dataset.example]]);
}
const median = page.listing.rows[page.listing.examples.median];
show([median, ...page.listing.rows].find((row) => row.packed) ?? median);
