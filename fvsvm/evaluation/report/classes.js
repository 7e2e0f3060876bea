// Fills, sorts and filters the table of classes.
const table = document.getElementById("classes");
const heads = [...table.querySelectorAll("th")];
const search = table.querySelector("input");
const compareText = new Intl.Collator(undefined, { numeric: true }).compare;
const folded = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
const orDash = (value, format) => (value === null ? "–" : format(value));

function rivalsOf(number, most, ties, rivals) {
  const buttons = rivals.flatMap((rival, place) => {
    const button = make("button", {}, nameOf(rival));
    Object.assign(button.dataset, { missed: number, extra: rival, total: most });
    return [place ? ", " : "", button];
  });
  const others = ties > rivals.length ? ` and ${counted(ties - rivals.length)} more` : "";
  const count = most ? ` (${counted(most)}${ties > 1 ? " each" : ""})` : "";
  return make("span", { className: "name" }, ...buttons, others + count);
}

// Each column has a key to sort by, and what its cell shows.
const rows = data.classes.map((values) => {
  const [number, size, value, low, high, precision, missed, extra, distance, most, ties, rivals] = values;
  const button = make("button", { className: "name" }, nameOf(number));
  button.addEventListener("click", () => openClass(number, missed, extra));
  const recall = size ? 1 - missed / size : null;
  const columns = {
    name: [data.names[number], button],
    size: [size, counted(size)],
    value: [value, orDash(value, percent)],
    interval: [low, orDash(low, () => `${Math.round(100 * low)}–${Math.round(100 * high)}%`)],
    precision: [precision, orDash(precision, percent)],
    recall: [recall, orDash(recall, percent)],
    missed: [missed, counted(missed)],
    extra: [extra, counted(extra)],
    distance: [distance, orDash(distance, () => distance.toFixed(2))],
    rivals: [most, rivalsOf(number, most, ties, rivals)],
  };
  const cells = heads.map((head) => make("td", { className: head.className }, columns[head.dataset.column][1]));
  return { columns, text: folded(data.names[number]), element: make("tr", {}, ...cells) };
});

function showRows() {
  const wanted = folded(search.value);
  const found = rows.filter((row) => row.text.includes(wanted));
  const body = table.querySelector("tbody");
  body.replaceChildren();
  body.append(...found.map((row) => row.element));
  const matches = found.length ? `${counted(found.length)} of ${counted(rows.length)}` : "No class matches.";
  table.querySelector("output").textContent = wanted ? matches : "";
  table.querySelector(".scroll").scrollTop = 0;
}

function sortBy(head) {
  const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const key = (row) => row.columns[head.dataset.column][0];
  const compare = head.dataset.column === "name" ? compareText : (a, b) => a - b;
  rows.sort((a, b) => (key(a) === null) - (key(b) === null) || sign * compare(key(a), key(b)));
  heads.forEach((each) => each.removeAttribute("aria-sort"));
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  showRows();
}

search.addEventListener("input", showRows);
heads.forEach((head) => head.addEventListener("click", () => sortBy(head)));
showRows();
