// Every action writes a new address, and the page is always drawn from the address.

let view;
let fittedWidth = innerWidth;

function draw() {
  view = viewOf(stateOf(location.hash));
  drawControls(view);
  drawTable(view, choose);
  drawDetail(view, closeDetail);
  fitTable();
}

/** A run of keystrokes in the search box makes one step in the browser's history. */
function go(changes, { typing = false } = {}) {
  const method = typing && history.state?.typing ? "replaceState" : "pushState";
  history[method]({ typing }, "", addressOf({ ...view, ...changes }));
  draw();
}

function filter(changes, options) {
  const filters = { ...view.filters, ...changes };
  const stays = view.open && sieveOf(filters).wants(view.open);
  go({ filters, page: 1, open: stays ? view.open : null }, options);
}

function choose(result) {
  const isOpen = view.open === result;
  if (isOpen && !hasSidePanel()) return closeDetail();
  if (!isOpen) go({ open: result });
  revealDetail(result);
}

/** The focus returns to the result's button, unless it is on a control that outlasts the result. */
function closeDetail() {
  const closed = view.open;
  go({ open: null });
  if (document.activeElement === document.body) buttonOf(closed).focus();
}

/** At a new width the rows above the open result change their height, which would push it out of sight. */
function followWidth() {
  if (innerWidth === fittedWidth) return; // a phone's keyboard and address bar change only the height
  fittedWidth = innerWidth;
  fitTable();
  if (wasDetailInSight && !hasSidePanel()) scrollToDetail(view.open);
}

function turnPage(step) {
  go({ page: view.page + step, open: null });
  byId("shown").scrollIntoView({ block: "nearest" });
  byId("shown").focus();
}

function followAddress() {
  draw();
  if (view.open) revealDetail(view.open);
}

for (const button of outcomeButtons) {
  button.addEventListener("click", () => {
    const { outcomes } = view.filters;
    const others = outcomes.filter((outcome) => outcome !== button.value);
    filter({ outcomes: outcomes.includes(button.value) ? others : [...others, button.value] });
  });
}
for (const [previous, next] of pagers.map((pager) => pager.children)) {
  previous.addEventListener("click", () => turnPage(-1));
  next.addEventListener("click", () => turnPage(1));
}
byId("filters").addEventListener("input", (event) => filter(boxedFilters(), { typing: event.target.id === "search" }));
byId("clear").addEventListener("click", () => {
  filter(NO_FILTERS);
  byId("shown").focus(); // this button is now disabled, and cannot keep the focus
});
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.isComposing || !view.open) return;
  event.preventDefault(); // in the search box, the key would also clear the text
  closeDetail();
});
addEventListener("popstate", followAddress);
addEventListener("resize", followWidth);
document.querySelectorAll("header .notice, #unchecked, #kinks").forEach(allowBreaks);

if (!location.href.includes("#") && rows.length && hasSidePanel()) {
  history.replaceState(null, "", addressOf({ filters: NO_FILTERS, open: mostUrgent(rows[0].results) }));
  draw();
} else {
  followAddress();
}
