// Fills, sorts and filters the table of classes.
const heads = all("#classes th");
const search = $("#classes input");
const frame = $("#classes .scroll");
const body = $("#classes tbody");
const ROWS = 500;
const compareText = new Intl.Collator(undefined, { numeric: true }).compare;

function rivalsOf(number, most, ties, rivals) {
  const buttons = rivals.map((rival, place) => {
    const dataset = { missed: number, extra: rival, total: most };
    const comma = place < rivals.length - 1 ? ", " : "";
    return make("button", { dataset }, clamped(nameOf(rival), comma));
  });
  const others = ties > rivals.length ? ` and ${counted(ties - rivals.length)} more` : "";
  const count = most ? ` (${counted(most)}${ties > 1 ? " each" : ""})` : "";
  return make("span", { className: "names" }, ...buttons, make("span", { className: "note" }, others + count));
}

const rows = data.classes.map((values) => {
  const [number, size, value, low, high, precision, missed, extra, distance, most, ties, rivals] = values;
  const recall = size ? 1 - missed / size : null;
  const name = data.names[number];
  // By column, what it is sorted by.
  const keys = { name, size, value, interval: low, precision, recall, missed, extra, distance, rivals: most };
  return { number, high, ties, rivals, keys, text: folded(name) };
});

function rowElement({ number, high, ties, rivals, keys }) {
  const dataset = { number, missedCount: keys.missed, extraCount: keys.extra };
  const formats = {
    name: () => make("button", { dataset }, clamped(nameOf(number))),
    interval: (low) => range(low, high),
    distance: (distance) => distance.toFixed(2),
    rivals: (most) => rivalsOf(number, most, ties, rivals),
    value: percent, precision: percent, recall: percent,
    size: counted, missed: counted, extra: counted,
  };
  const cells = heads.map(({ className, dataset: { column } }) =>
    make("td", { className }, keys[column] === null ? "–" : formats[column](keys[column])));
  return make("tr", {}, ...cells);
}

// Laying out ten thousand rows takes seconds, so they are added as the table is scrolled.
let found = [];
function addRows() {
  const shown = body.childElementCount;
  body.append(...found.slice(shown, shown + ROWS).map(rowElement));
}

function showRows() {
  const isWanted = matcher(search.value);
  found = rows.filter((row) => isWanted(row.text));
  body.replaceChildren();
  addRows();
  const matches = found.length ? `${counted(found.length)} of ${counted(rows.length)}` : "No class matches.";
  $("#classes output").textContent = search.value.trim() ? matches : "";
  frame.scrollTop = 0;
}

function sortBy(head) {
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const key = (row) => row.keys[head.dataset.column];
  const compare = head.dataset.column === "name" ? compareText : (a, b) => a - b;
  rows.sort((a, b) => (key(a) === null) - (key(b) === null) || sign * compare(key(a), key(b)));
  heads.forEach((each) => each.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  showRows();
}

frame.addEventListener("scroll", () => frame.scrollHeight - frame.scrollTop < 2000 && addRows());
search.addEventListener("input", showRows);
heads.forEach((head) => head.addEventListener("click", () => sortBy(head)));
showRows();
