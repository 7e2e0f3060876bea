// What every report has: helpers, the list of contents and the buttons that copy a command.
const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const counted = (count) => count.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const range = (low, high) => `${Math.round(100 * low)}–${Math.round(100 * high)}%`;
const folded = (text) => text.normalize("NFKC").toLowerCase();

// A string among the children is only ever text, whatever it holds.
function make(tag, { dataset, ...properties }, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  Object.assign(element.dataset, dataset);
  element.append(...children);
  return element;
}

// Returns a test of whether a folded text has all the words of the query, in any order.
function matcher(query) {
  const words = folded(query).split(/\s+/);
  return (text) => words.every((word) => text.includes(word));
}

for (const [place, section] of all("main > section").entries()) {
  section.id ||= `section-${place}`;
  const title = section.dataset.title ?? section.querySelector("h2").textContent;
  $("#contents").append(make("a", { href: `#${section.id}` }, title));
}

for (const button of all(".command button")) {
  button.onclick = () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    // Unlike navigator.clipboard, this also works on a page that is served without HTTPS.
    if (document.execCommand("copy")) button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}
