// The report's data, as webpage.py wrote it.
//
// A row is a case. It has a cell for each backend, and a cell has a result or null for each run.

const data = JSON.parse(byId("data").textContent);
const { looks, backends, runs, results } = data;

// In the data, a cell holds positions in `results`, with -1 for a run that has none.
const rows = data.rows.map(({ name, cells }) => {
  const row = { name };
  const placed = (at, backend, run) => (at in results ? Object.assign(results[at], { at, row, backend, run }) : null);
  row.cells = cells.map((cell, column) => cell.map((at, position) => placed(at, backends[column], runs[position])));
  row.results = row.cells.flat().filter(Boolean);
  return row;
});

let details; // parsed when first needed, since it is most of the file

/** One result as HTML. Users' text in it was escaped when the page was written. */
function detailOf(result) {
  details ??= JSON.parse(byId("details").textContent);
  return details[result.at];
}

/** The first of the results that most need attention. `looks` lists the outcomes in that order. */
function mostUrgent(among) {
  const order = Object.keys(looks);
  return [...among].sort((one, other) => order.indexOf(one.outcome) - order.indexOf(other.outcome))[0] ?? null;
}
