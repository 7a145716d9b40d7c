// The table of cases against backends.

const table = byId("matrix");
const tableBody = table.tBodies[0];

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

/** `onChoose` is called with the cell whose button is pressed. */
function drawTable(view, onChoose) {
  const headings = view.columns.map((column) => element("th", { scope: "col" }, ...columnName(column)));
  table.tHead.rows[0].replaceChildren(element("th", { scope: "col" }, "Case"), ...headings);
  tableBody.replaceChildren(
    ...view.rows.map((row) => {
      const cells = view.columns.map((column) => tableCell(view, { row, column }, onChoose));
      return element("tr", {}, element("th", { scope: "row" }, row.name), ...cells);
    }),
  );
}

function columnName(column) {
  const { backend, run } = columns[column];
  return run ? [backend, " ", element("small", {}, run)] : [backend];
}

function tableCell(view, cell, onChoose) {
  const result = results[resultAt(cell)];
  if (!result) return element("td", { className: "absent muted" }, "not run");
  const { colour, symbol, label } = looks[result.outcome];
  const button = element(
    "button",
    { className: `gc-badge gc-${colour}`, value: resultAt(cell), onclick: () => onChoose(cell) },
    element("span", { className: "column-name" }, ...columnName(cell.column)),
    `${symbol} ${label}`,
    result.kind && element("small", {}, result.kind),
  );
  button.setAttribute("aria-expanded", view.open !== null && resultAt(view.open) === resultAt(cell));
  button.classList.toggle("dimmed", !view.wants(cell.row, cell.column));
  return element("td", {}, button);
}

const buttonOf = (cell) => tableBody.querySelector(`td > button[value="${resultAt(cell)}"]`);

/** Where the columns do not fit, each case's results are put under its name. */
function fitTable() {
  const scrolled = scrollY;
  table.classList.remove("stacked");
  table.classList.toggle("stacked", table.offsetWidth > table.parentElement.clientWidth);
  if (scrollY !== scrolled) scrollTo(0, scrolled); // the page was shorter while it was measured
}
