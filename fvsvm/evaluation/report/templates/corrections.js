// The reader's choices: keeps them in the browser, shows them, and writes corrections.csv.
const STORAGE_KEY = `fvsvm-corrections-${data.id}`;
const FORMULA = /^'*(?![+-]\p{Nd}+(\.\p{Nd}+)?$)(\s*[=+\-@]|[\t\r])/u; // as in runtime/files.py
// These are empty until they are unpacked.
let classNames = []; // whole, and of every class
let rowsInForce = [];
let choices = {}; // by sample: its classes, or null to leave it out

const chosenLabels = (id) => (id in choices ? choices[id] : samples.get(id).labels);

function isChanged(id) {
  const [chosen, own] = [chosenLabels(id), samples.get(id).labels];
  return chosen?.length !== own.length || chosen.some((each) => !own.includes(each));
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    $("#unsaved").hidden = false;
  }
}

function loadChoices() {
  withStorage((storage) => (choices = JSON.parse(storage.getItem(STORAGE_KEY)) ?? {}));
  showChoices();
}

// `labels` are the sample's classes, null to leave it out, or undefined to undo the choice.
function choose(id, labels) {
  if (labels === undefined) delete choices[id];
  else choices[id] = labels;
  withStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify(choices)));
  showChoices();
}

function describeChoice(id) {
  if (choices[id] === null) return ["Left out"];
  if (!isChanged(id)) return ["Kept"];
  return choices[id].length ? ["Now ", ...namesOf(choices[id])] : ["Now without a label"];
}

function showChoice(element) {
  const id = Number(element.dataset.sample);
  const undo = make("button", { onclick: () => choose(id, undefined) }, "Undo");
  element.replaceChildren(...(id in choices ? [clamped(...describeChoice(id)), undo] : []));
}

const changedSamples = () => Object.keys(choices).map(Number).filter(isChanged);

function showChoices() {
  const changed = changedSamples();
  const leftOut = changed.filter((id) => choices[id] === null).length;
  const kept = Object.keys(choices).length - changed.length;
  $("#tally").textContent =
    `${counted(changed.length - leftOut)} relabelled, ${counted(leftOut)} left out, ${counted(kept)} kept.`;
  $("#changed").replaceChildren(cardGrid(changed));
  $("#download").disabled = !changed.length && !rowsInForce.length;
  $("#to-corrections").hidden = !changed.length;
  $("#to-corrections").textContent = `Corrections: ${counted(changed.length)}`;
  all(".choice").forEach(showChoice);
  markOptions();
}

// As data/corrections.py reads it. Semicolons can list neither no name nor one that has its own.
function labelCell(labels) {
  const names = (labels ?? []).map((each) => classNames[each]);
  const isList = labels && data.multilabel && (!names.length || names.join("").includes(";"));
  return isList ? JSON.stringify(names) : names.join("; ");
}

// As write_csv in runtime/files.py has it.
function csvCell(text) {
  const valid = text.replace(/\p{Cs}/gu, (half) => `\\u${half.charCodeAt(0).toString(16)}`);
  const inert = FORMULA.test(valid) ? `'${valid}` : valid;
  return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

// A file replaces the one that the run had, so it also has that one's rows.
function download() {
  const rows = new Map(rowsInForce);
  for (const id of changedSamples()) rows.set(samples.get(id).name, labelCell(choices[id]));
  const lines = [["path", "label"], ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
  make("a", { href, download: "corrections.csv" }).click();
}

async function startCorrections() {
  const bytes = Uint8Array.from(atob(data.packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  [classNames, rowsInForce] = await new Response(stream).json();
  $("#download").onclick = download;
  addEventListener("storage", loadChoices); // another tab has the same report
  loadChoices();
  showOptions();
}
