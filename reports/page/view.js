// What a state shows: the rows, the columns and the counts. Nothing here touches the document.

const PAGE_ROWS = 200;

/** The questions that the filters answer about a column and about a cell. */
function sieveOf(filters) {
  const words = filters.search.toLowerCase().split(/\s+/).filter(Boolean);
  const shows = (column) => !filters.backend || columns[column].backend === filters.backend;

  // Each outcome's count leaves out the filter on outcomes, so that it tells what its button would show.
  function counts(row, column) {
    const result = results[row.cells[column]];
    return (
      result !== undefined &&
      shows(column) &&
      (!filters.kind || result.kind === filters.kind) &&
      (!filters.differing || runsDiffer(row, columns[column].backend)) &&
      words.every((word) => `${row.name} ${result.text}`.toLowerCase().includes(word))
    );
  }

  const wants = (row, column) =>
    counts(row, column) && (!filters.outcomes.length || filters.outcomes.includes(results[row.cells[column]].outcome));
  return { shows, counts, wants };
}

function runsDiffer(row, backend) {
  const own = row.cells.filter((_, column) => columns[column].backend === backend);
  return new Set(own.map((at) => `${results[at]?.outcome} ${results[at]?.kind}`)).size > 1;
}

/** The open result decides the page, and stays open only while its cell is in the table. */
function viewOf(state) {
  const sieve = sieveOf(state.filters);
  const shownColumns = [...columns.keys()].filter(sieve.shows);
  const matching = rows.filter((row) => shownColumns.some((column) => sieve.wants(row, column)));
  const position = state.open && sieve.shows(state.open.column) ? matching.indexOf(state.open.row) : ABSENT;
  const pages = Math.max(1, Math.ceil(matching.length / PAGE_ROWS));
  const page = position === ABSENT ? Math.min(state.page, pages) : Math.floor(position / PAGE_ROWS) + 1;
  const first = (page - 1) * PAGE_ROWS;
  return {
    ...state,
    open: position === ABSENT ? null : state.open,
    page,
    pages,
    first,
    total: matching.length,
    rows: matching.slice(first, first + PAGE_ROWS),
    columns: shownColumns,
    wants: sieve.wants,
    counts: countOutcomes(sieve),
  };
}

function countOutcomes(sieve) {
  const counts = Object.fromEntries(Object.keys(looks).map((outcome) => [outcome, 0]));
  for (const row of rows) {
    row.cells.forEach((at, column) => {
      if (sieve.counts(row, column)) counts[results[at].outcome] += 1;
    });
  }
  return counts;
}
