// The filters, the outcome counts and the pagers: drawing them, and reading what the reader has set.

const outcomeButtons = [...byId("outcomes").children];
const pagers = [...document.querySelectorAll(".pager")];

const grouped = (number) => number.toLocaleString("en");

function drawControls({ filters, counts, missing, ...view }) {
  for (const name of ["search", "backend", "kind"]) {
    if (byId(name).value !== filters[name]) byId(name).value = filters[name];
  }
  byId("differing").checked = filters.differing;
  for (const button of outcomeButtons) {
    button.setAttribute("aria-pressed", filters.outcomes.includes(button.value));
    button.classList.toggle("dimmed", !counts[button.value]);
    button.querySelector("b").textContent = grouped(counts[button.value]);
  }
  byId("clear").disabled = addressOf({ filters }) === addressOf({ filters: NO_FILTERS });
  byId("missing").hidden = !missing;
  byId("missing").textContent = missing;
  drawPagers(view);
}

function drawPagers({ page, pages, first, rows, total }) {
  const [from, to, all] = [first + 1, first + rows.length, total].map(grouped);
  const none = results.length ? "No case matches" : "The report has no results";
  byId("shown").textContent = total ? `Cases ${from} to ${to} of ${all}` : none;
  for (const pager of pagers) {
    const [previous, next] = pager.children;
    pager.hidden = pages === 1;
    previous.disabled = page === 1;
    next.disabled = page === pages;
  }
}

/** The filters that the boxes hold. The outcomes are buttons, and are left out. */
function boxedFilters() {
  const [search, backend, kind] = ["search", "backend", "kind"].map((name) => byId(name).value);
  return { search, backend, kind, differing: byId("differing").checked };
}
