// The page's whole state, to and from the part of its address after "#".
//
// A state is { filters, page, open }, where `open` is a cell, { row, column }, or null. The address gives that cell
// by its names, so it still leads to the same result when the report is written again.

const NO_FILTERS = { search: "", outcomes: [], backend: "", kind: "", differing: false };

const namesakes = (name) => rows.filter((row) => row.name === name); // two files may share a case id

/** The state that an address holds. `missing` is the case that it names, if this report lacks that result. */
function stateOf(address) {
  const fields = new URLSearchParams(address.slice(1));
  const known = (name, list) => (list.some((item) => item[name] === fields.get(name)) ? fields.get(name) : "");
  const filters = {
    search: fields.get("search") ?? "",
    outcomes: fields.getAll("outcome").filter((outcome) => results.some((result) => result.outcome === outcome)),
    backend: known("backend", columns),
    kind: known("kind", results),
    differing: fields.has("differing") && columns.some((column) => column.run),
  };
  const open = cellOf(fields);
  const page = Math.max(1, Number.parseInt(fields.get("page"), 10) || 1);
  return { filters, page, open, missing: open ? null : fields.get("case") };
}

function cellOf(fields) {
  const row = namesakes(fields.get("case"))[(fields.get("nth") ?? 1) - 1];
  const [backend, run] = [fields.get("on"), fields.get("run") ?? ""];
  const column = columns.findIndex((one) => one.backend === backend && one.run === run);
  return (row?.cells[column] ?? ABSENT) === ABSENT ? null : { row, column };
}

function addressOf({ filters, page, open }) {
  const fields = [
    ...(open ? namesOf(open) : [["page", page > 1 && page]]),
    ["search", filters.search],
    ...filters.outcomes.map((outcome) => ["outcome", outcome]),
    ["backend", filters.backend],
    ["kind", filters.kind],
    ["differing", filters.differing],
  ];
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`.replaceAll("%2F", "/");
}

function namesOf({ row, column }) {
  const nth = namesakes(row.name).indexOf(row) + 1;
  const { backend, run } = columns[column];
  return Object.entries({ case: row.name, nth: nth > 1 && nth, on: backend, run });
}
