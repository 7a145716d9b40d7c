// The page's whole state, to and from the part of its address after "#".
//
// A state is { filters, page, open }, where `open` is a result or null. The address gives that result by its names, so
// it leads to the same case in another report, whichever runs that report has.

const NO_FILTERS = { search: "", outcomes: [], backend: "", kind: "", differing: false };

const namesakes = (name) => rows.filter((row) => row.name === name); // two files may share a case id

/** The state that an address holds. `missing` says what it asks for that this report lacks. */
function stateOf(address) {
  const fields = new URLSearchParams(address.slice(1));
  const occurs = (name, value) => results.some((result) => result[name] === value);
  const known = (name) => (fields.has(name) && occurs(name, fields.get(name)) ? fields.get(name) : "");
  const filters = {
    search: fields.get("search") ?? "",
    outcomes: fields.getAll("outcome").filter((outcome) => occurs("outcome", outcome)),
    backend: known("backend"),
    kind: known("kind"),
    differing: fields.has("differing") && runs.length > 1,
  };
  const open = resultOf(fields);
  const page = Math.max(1, Number.parseInt(fields.get("page"), 10) || 1);
  return { filters, page, open, missing: missingFrom(fields, open) };
}

/** The case and the backend must match. Where the run does not, the most urgent result of any run stands in. */
function resultOf(fields) {
  const row = namesakes(fields.get("case"))[(fields.get("nth") ?? 1) - 1];
  const candidates = row?.results.filter((result) => result.backend === fields.get("on")) ?? [];
  return candidates.find((result) => result.run.name === fields.get("run")) ?? mostUrgent(candidates);
}

function missingFrom(fields, open) {
  const [name, run] = [fields.get("case"), fields.get("run")];
  if (name && !open) return `The address names a result of ${name} that this report does not have.`;
  if (open && run && run !== open.run.name) return `This report lacks that result of ${run}, and shows another run's.`;
  return "";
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

function namesOf({ row, backend, run }) {
  const nth = namesakes(row.name).indexOf(row) + 1;
  return Object.entries({ case: row.name, nth: nth > 1 && nth, on: backend, run: run.name });
}
