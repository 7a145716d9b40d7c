// The report's data, as webpage.py wrote it.

const byId = (id) => document.getElementById(id);

// A row is a case. Its cells hold, for each column, a position in `results` or ABSENT.
const ABSENT = -1;
const { looks, columns, rows, results } = JSON.parse(byId("data").textContent);

let details; // parsed when first needed, since it is most of the file

/** One result as HTML. Users' text in it was escaped when the page was written. */
function detailOf(at) {
  details ??= JSON.parse(byId("details").textContent);
  return details[at];
}

const resultAt = (cell) => cell.row.cells[cell.column];

/** The cell of a row's most urgent result. `looks` lists the outcomes in that order. */
function mostUrgent(row) {
  const outcomes = row.cells.map((at) => results[at]?.outcome);
  return { row, column: outcomes.indexOf(Object.keys(looks).find((outcome) => outcomes.includes(outcome))) };
}
