// What a state shows: the rows, the backends and the counts. Nothing here touches the document.

const PAGE_ROWS = 200;

/** Text as the search compares it, so that `P['w'][0,1]` finds `p["w"][0, 1]`. */
const folded = (text) => text.toLowerCase().replaceAll(", ", ",").replace(/['‘’“”]/g, '"');

function searchedText(result) {
  const { row, backend, run, outcome, text } = result;
  const runName = runs.length > 1 ? run.name : "";
  return (result.searched ??= folded([row.name, backend, runName, outcome, looks[outcome].label, text].join("\n")));
}

/** The questions that the filters answer about a result. */
function sieveOf({ search, outcomes, backend, kind, differing }) {
  const words = folded(search).split(/\s+/).filter(Boolean);

  // Each outcome's count leaves out the filter on outcomes, so that it tells what its button would show.
  const counts = (result) =>
    (!backend || result.backend === backend) &&
    (!kind || result.kind === kind) &&
    (!differing || result.differs) &&
    words.every((word) => searchedText(result).includes(word));

  const wants = (result) => (!outcomes.length || outcomes.includes(result.outcome)) && counts(result);
  return { counts, wants };
}

/** The open result decides the page. Filters that would hide it, as those of another report may, are dropped. */
function viewOf(state) {
  const { filters, open } = state;
  const sieve = sieveOf(filters);
  const shownBackends = filters.backend ? [filters.backend] : backends;
  const matching = rows.filter((row) => row.results.some(sieve.wants));
  if (open && !(matching.includes(open.row) && shownBackends.includes(open.backend))) {
    return viewOf({ ...state, filters: NO_FILTERS });
  }
  const pages = Math.max(1, Math.ceil(matching.length / PAGE_ROWS));
  const page = open ? Math.floor(matching.indexOf(open.row) / PAGE_ROWS) + 1 : Math.min(state.page, pages);
  const first = (page - 1) * PAGE_ROWS;
  return {
    ...state,
    page,
    pages,
    first,
    total: matching.length,
    rows: matching.slice(first, first + PAGE_ROWS),
    backends: shownBackends,
    wants: sieve.wants,
    counts: countOutcomes(results.filter(sieve.counts)),
  };
}

function countOutcomes(counted) {
  const counts = Object.fromEntries(Object.keys(looks).map((outcome) => [outcome, 0]));
  for (const result of counted) counts[result.outcome] += 1;
  return counts;
}
