// The enlarged view of one sample, where its label is corrected.
const OPTIONS = 9; // which the digits choose
let viewed = null; // the sample's id
let decided = null; // that of the last choice, which may have led on to this one
let searchable = null; // the folded names of the classes

function showViewer({ ids, place }) {
  viewed = ids[place];
  const { path } = samples.get(viewed);
  $("#viewer h2").textContent = `${counted(place + 1)} of ${counted(ids.length)}`;
  $("#previous").disabled = place === 0;
  $("#next").disabled = place === ids.length - 1;
  $("#enlarged").replaceChildren(viewed in data.pictures ? picture(viewed) : "");
  $("#viewed").replaceChildren(...caption(viewed), make("p", { id: "path" }, path));
  $("#class-search").value = "";
  showOptions();
  $("#viewer").showModal();
  $("#viewer").scrollTop = 0;
  if (!document.activeElement.matches("#viewer button:enabled")) $("#viewer").focus();
}

function step(by) {
  const { ids, place } = history.state.viewer;
  if (!(place + by in ids)) return;
  history.replaceState({ ...history.state, viewer: { ids, place: place + by } }, "");
  showViews();
}

function decide(labels) {
  choose((decided = viewed), labels);
  step(1);
}

// A sample without a choice has just been reached by one, which is then the one to take back.
function undo() {
  const { ids, place } = history.state.viewer;
  if (!(viewed in choices) && ids[place - 1] === decided) step(-1);
  choose(viewed, undefined);
}

// The sample's own, those that the model or a near-copy suggests, and all of them if they are few.
function classesInQuestion() {
  const { labels, extra } = samples.get(viewed);
  const copies = Object.values(data.copies).flat().filter((pair) => pair.includes(viewed));
  const ofCopies = copies.flat().flatMap((id) => samples.get(id).labels);
  const few = classNames.length <= OPTIONS ? classNames.keys() : [];
  return [...new Set([...labels, ...extra, ...ofCopies, ...(choices[viewed] ?? []), ...few])];
}

// The shortest come first, so that a name that is typed in full leads.
function classesMatching(query) {
  searchable ??= classNames.map(folded);
  const matches = matcher(query);
  const isTyped = (number) => classNames[number] === query;
  return [...searchable.keys()]
    .filter((number) => matches(searchable[number]))
    .sort((a, b) => isTyped(b) - isTyped(a) || searchable[a].length - searchable[b].length);
}

function pick(number) {
  const labels = chosenLabels(viewed) ?? samples.get(viewed).labels;
  const others = labels.filter((each) => each !== number);
  if (data.multilabel) choose(viewed, labels.includes(number) ? others : [...labels, number]);
  else decide([number]);
  if ($("#class-search").value) showViews();
}

function option(number, place) {
  const key = place < OPTIONS ? make("kbd", {}, place + 1) : "";
  const properties = { className: "action option", value: number, onclick: () => pick(number) };
  const ids = (data.examples[number] ?? []).filter((id) => id !== viewed && id in data.pictures);
  const button = make("button", properties, key, clamped(nameOf(number)));
  return make("li", {}, button, ...ids.map((id) => opener(id, ids)));
}

function showOptions() {
  if (viewed === null || !classNames.length) return;
  const query = $("#class-search").value.trim();
  const found = query ? classesMatching(query) : classesInQuestion();
  const shown = query ? found.slice(0, OPTIONS) : found;
  const more = found.length - shown.length;
  const note = more ? `${counted(more)} more match: add a word.` : "";
  $("#options").replaceChildren(...shown.map(option));
  $("#options-note").textContent = found.length || !query ? note : "No class matches. To make a new one, add a row to corrections.csv.";
  markOptions();
}

function markOptions() {
  for (const button of all(".option")) {
    button.ariaPressed = Boolean(chosenLabels(viewed)?.includes(Number(button.value)));
  }
}

function buttonFor(key) {
  if (/^[1-9]$/.test(key)) return all(".option")[key - 1];
  return all("#viewer [aria-keyshortcuts]").find((each) => folded(each.ariaKeyShortcuts) === folded(key));
}

function onViewerKey(event) {
  if (!$("#viewer").open || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.target === $("#class-search")) {
    if (event.key !== "Enter" || !event.target.value.trim()) return;
    $(".option")?.click();
  } else {
    const control = buttonFor(event.key);
    if (!control?.checkVisibility()) return;
    if (!event.repeat || event.key.startsWith("Arrow")) control.click();
  }
  event.preventDefault();
}

// A choice leads on to the next sample, so a double click would decide one that nobody has seen.
function onViewerClick(event) {
  if (event.detail > 1 && event.target.closest(".option, #keep, #leave-out")) event.stopPropagation();
}

$("#viewer").addEventListener("click", onViewerClick, { capture: true });
$("#previous").onclick = () => step(-1);
$("#next").onclick = () => step(1);
$("#keep").onclick = () => decide(samples.get(viewed).labels);
$("#leave-out").onclick = () => decide(null);
$("#undo").onclick = undo;
$("#class-search").onclick = ({ target }) => target.focus(); // its key clicks it
$("#class-search").oninput = showOptions;
document.addEventListener("keydown", onViewerKey);
