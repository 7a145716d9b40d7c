"use strict";

const PAGE_ROWS = 200;
const ABSENT = -1;

const byId = (id) => document.getElementById(id);
const { looks, backends, rows, results } = JSON.parse(byId("data").textContent);
const body = byId("matrix").tBodies[0];
const outcomeButtons = [...byId("outcomes").children];

let details; // parsed when first needed, since it is most of the file
let matching = rows;
let wanted = () => true;
let page = 0;
let selected = ABSENT;

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const isShown = (column) => ["", backends[column]].includes(byId("backend").value);

// A backend's columns are neighbours, one for each run.
function runsDiffer(cells) {
  const summary = (column) => String(results[cells[column]]);
  return cells.some((_, at) => isShown(at) && backends[at] === backends[at - 1] && summary(at) !== summary(at - 1));
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const outcomes = outcomeButtons.filter((button) => button.getAttribute("aria-pressed") === "true").map((b) => b.value);
  const kind = byId("kind").value;
  const shown = backends.map((_, column) => isShown(column));
  const onlyDiffering = byId("differing").checked;
  wanted = (at) => (!outcomes.length || outcomes.includes(results[at][0])) && (!kind || kind === results[at][1]);
  matching = rows.filter(
    ([name, cells]) =>
      words.every((word) => name.toLowerCase().includes(word)) &&
      cells.some((at, column) => at !== ABSENT && shown[column] && wanted(at)) &&
      (!onlyDiffering || runsDiffer(cells)),
  );
  turnTo(0);
}

function cell(at, column) {
  const made = element("td", { hidden: !isShown(column) });
  if (at === ABSENT) return made;
  const [outcome, kind] = results[at];
  const look = looks[outcome];
  const button = element("button", { value: at, className: `gc-badge gc-${look.colour}` }, `${look.symbol} ${look.label}`);
  if (kind) button.append(element("small", {}, kind));
  button.classList.toggle("dimmed", !wanted(at));
  button.classList.toggle("selected", at === selected);
  made.append(button);
  return made;
}

function turnTo(number) {
  page = number;
  const first = page * PAGE_ROWS;
  const visible = matching.slice(first, first + PAGE_ROWS);
  body.replaceChildren(
    ...visible.map(([name, cells]) => element("tr", {}, element("th", { scope: "row" }, name), ...cells.map(cell))),
  );
  backends.forEach((_, column) => (byId("matrix").rows[0].cells[column + 1].hidden = !isShown(column)));
  const [from, to, all] = [first + 1, first + visible.length, matching.length].map((n) => n.toLocaleString("en"));
  byId("shown").textContent = visible.length ? `Cases ${from} to ${to} of ${all}` : "No case matches";
  byId("previous").hidden = byId("next").hidden = matching.length <= PAGE_ROWS;
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_ROWS >= matching.length;
  byId("scroller").scrollTop = 0;
}

function open(button) {
  details ??= JSON.parse(byId("details").textContent);
  selected = Number(button.value);
  body.querySelector(".selected")?.classList.remove("selected");
  button.classList.add("selected");
  byId("detail").innerHTML = details[selected]; // escaped when the page was written
  byId("detail").parentElement.scrollTop = 0;
}

for (const button of outcomeButtons) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    filter();
  });
}
byId("filters").addEventListener("input", filter);
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
body.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button) open(button);
});

filter();
const urgency = (button) => Object.keys(looks).indexOf(results[button.value][0]);
const [mostUrgent] = [...(body.rows[0]?.querySelectorAll("button") ?? [])].sort((a, b) => urgency(a) - urgency(b));
if (mostUrgent) open(mostUrgent);
