// The open result. It follows its row in the document, and so in the order of the Tab key.

/** Whether the window is wide enough to keep the open result at the side. page.css decides. */
const hasSidePanel = () => getComputedStyle(byId("hint")).display !== "none";

// It is updated only after a resize event, so during one it tells what the reader saw before.
let wasDetailInSight = false;
const sight = new IntersectionObserver((changes) => (wasDetailInSight = changes.at(-1).isIntersecting));

function drawDetail({ open, backends: shown }, onClose) {
  byId("hint").style.visibility = open ? "hidden" : "";
  sight.disconnect();
  wasDetailInSight = Boolean(open);
  if (!open) return;
  const holder = byId("detail-row").content.firstElementChild.cloneNode(true);
  const detail = holder.querySelector("#detail");
  holder.cells[0].colSpan = shown.length + 1;
  holder.querySelector("#close").onclick = onClose;
  detail.insertAdjacentHTML("beforeend", detailOf(open));
  allowBreaks(detail);
  const command = detail.querySelector(".gc-replay");
  command?.after(copyButton(command));
  buttonOf(open).closest("tr").after(holder);
  sight.observe(detail);
}

function scrollToDetail(open) {
  const row = buttonOf(open).closest("tr");
  row.scrollIntoView({ block: hasSidePanel() ? "nearest" : "start" });
}

/** Brings the open result and its row into sight, and moves the focus to it. */
function revealDetail(open) {
  scrollToDetail(open);
  byId("detail").focus({ preventScroll: true });
}

function copyButton(source) {
  const status = element("span", { className: "muted", role: "status" });
  async function copy() {
    try {
      await navigator.clipboard.writeText(source.textContent);
      status.textContent = "Copied.";
    } catch {
      // A page that is served over plain HTTP, or in a frame, may have no access to the clipboard.
      getSelection().selectAllChildren(source);
      status.textContent = document.execCommand("copy") ? "Copied." : "Press Ctrl+C or ⌘C to copy.";
    }
  }
  return element("div", {}, element("button", { id: "copy", onclick: copy }, "Copy command"), " ", status);
}
