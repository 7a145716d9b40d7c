// The table of cases against backends. Each backend has one column, in which the runs stand side by side.

const table = byId("matrix");
const tableBody = table.tBodies[0];

// The classes of the table's layouts, from the widest to the narrowest. page.css describes them.
const LAYOUTS = ["", "compact", "compact stacked"];

const span = (className, ...children) => element("span", { className }, ...children);

/** The whole parts with which every case's name starts, such as a swept package. They are shown muted. */
const sharedStart = rows.reduce((start, { name }) => {
  while (!name.startsWith(start)) start = start.replace(/[^./]*.$/, "");
  return start;
}, rows[0]?.name.replace(/[^./]*$/, "") ?? "");

/** `onChoose` is called with the result whose button is pressed. */
function drawTable(view, onChoose) {
  table.tHead.rows[0].replaceChildren(element("th", { scope: "col" }, "Case"), ...view.backends.map(backendHeading));
  tableBody.replaceChildren(
    ...view.rows.map((row) => {
      const cells = view.backends.map((backend) => tableCell(view, row, backend, onChoose));
      return element("tr", {}, caseHeading(row, row.results.filter(view.wants)), ...cells);
    }),
  );
}

function backendHeading(backend) {
  const runHeading = ({ mark, name }) => element("small", { title: name }, span("mark", mark), span("words", name));
  return element("th", { scope: "col" }, backend, runs.length > 1 ? span("runs", ...runs.map(runHeading)) : "");
}

/** The name, and under it what the results that match the filters have to say. */
function caseHeading(row, wanted) {
  const name = span("name", span("muted", sharedStart), row.name.slice(sharedStart.length));
  const kinds = [...new Set(wanted.map((result) => result.kind).filter(Boolean))].join(", ");
  const remark = element("small", { className: "muted" }, kinds && span("kinds", `${kinds} `), mostUrgent(wanted).why);
  const heading = element("th", { scope: "row" }, name, remark);
  allowBreaks(heading);
  return heading;
}

function tableCell(view, row, backend, onChoose) {
  const cell = row.cells[backends.indexOf(backend)];
  const absent = () => element("span", { className: "absent muted", title: "not run" }, span("words", "not run"));
  const slots = cell.map((result) => (result ? resultButton(view, result, onChoose) : absent()));
  const className = cell.some(Boolean) ? "" : "empty";
  return element("td", { className }, element("small", { className: "backend" }, backend), span("runs", ...slots));
}

function resultButton(view, result, onChoose) {
  const { at, backend, run, kind } = result;
  const { colour, symbol, label } = looks[result.outcome];
  const title = `${kind ? `${label}: ${kind}` : label} on ${backend}${runs.length > 1 ? ` in ${run.name}` : ""}`;
  const button = element(
    "button",
    { className: `gc-badge gc-${colour}`, value: at, title, onclick: () => onChoose(result) },
    runs.length > 1 ? span("mark", `${run.mark} `) : "",
    symbol,
    span("words", ` ${label}`),
    kind && element("small", { className: "words" }, kind),
  );
  button.setAttribute("aria-label", title);
  button.setAttribute("aria-expanded", view.open === result);
  button.classList.toggle("dimmed", !view.wants(result));
  return button;
}

const buttonOf = (result) => tableBody.querySelector(`.runs > button[value="${result.at}"]`);

/** Gives the table the widest layout that fits. */
function fitTable() {
  const scrolled = scrollY;
  for (const layout of LAYOUTS) {
    table.className = layout;
    if (table.offsetWidth <= table.parentElement.clientWidth) break;
  }
  if (scrollY !== scrolled) scrollTo(0, scrolled); // the page was shorter while it was measured
}
