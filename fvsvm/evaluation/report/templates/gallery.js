// The gallery of the errors of a class or a pair, and the history that opens and closes views.
// A state of the history has the arguments of each open dialog, under that dialog's id.

// The errors that miss one class, have one too many, or both. `total` includes those not listed.
function galleryPart(title, total, missed, extra) {
  const has = (numbers, wanted) => wanted === undefined || numbers.includes(Number(wanted));
  const ids = [...samples.values()]
    .filter((each) => each.disputes.length && has(each.missed, missed) && has(each.extra, extra))
    .map((each) => each.id)
    .sort((a, b) => (b in data.pictures) - (a in data.pictures));
  const unlisted = total - ids.length;
  const note = unlisted ? `${counted(unlisted)} more did not fit into this page.` : "";
  const heading = make("h3", {}, `${title}: ${counted(Number(total))}`);
  return make("section", {}, heading, cardGrid(ids), make("p", { className: "note" }, note));
}

function classGallery({ number, missedCount, extraCount }) {
  const titles = data.multilabel ? ["Missed", "Extra"] : ["Taken for another class", "Others taken for it"];
  const missed = galleryPart(titles[0], missedCount, number, undefined);
  return [[nameOf(number)], [missed, galleryPart(titles[1], extraCount, undefined, number)]];
}

function pairGallery({ missed, extra, total }) {
  const words = data.multilabel ? " missed, with an extra " : " taken for ";
  const title = missed === undefined ? ["All errors"] : [nameOf(missed), words, nameOf(extra)];
  return [title, [galleryPart("Samples", total, missed, extra)]];
}

function showGallery(wanted) {
  const [title, parts] = "number" in wanted ? classGallery(wanted) : pairGallery(wanted);
  $("#gallery h2").replaceChildren(...title);
  $("#gallery-parts").replaceChildren(...parts);
  $("#gallery").showModal();
  $("#gallery").scrollTop = 0;
}

function showViews() {
  const { gallery, viewer } = history.state ?? {};
  if (!viewer) $("#viewer").close();
  if (!gallery) $("#gallery").close();
  if (gallery && !$("#gallery").open) showGallery(gallery);
  if (viewer) showViewer(viewer);
}

function openView(view) {
  history.pushState({ ...history.state, ...view }, "");
  showViews();
}

function isBackdrop(dialog, { target, clientX, clientY }) {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  return target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom);
}

for (const dialog of all("dialog")) {
  dialog.addEventListener("close", () => !dialog.open && history.state?.[dialog.id] && history.back());
  // Not on a click, which a selection that is dragged beyond the edge also ends in.
  dialog.addEventListener("mousedown", (event) => isBackdrop(dialog, event) && dialog.close());
}
addEventListener("popstate", showViews);
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-total], button[data-number]");
  if (button) openView({ gallery: { ...button.dataset } });
});
