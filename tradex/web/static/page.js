// Every page is complete without this. It adds reading and zooming a chart, fitting wide tables, and staying fresh.

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const HINTS = { number: "1234.5", time: "2025-03-31", text: "" };

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The chart's times are the project's wall clock, whatever the visitor's own zone.
function wallClock(ms) {
  return new Date(ms).toISOString().slice(0, -1).replace(/\.000$/, "");
}

function spelt(ms) {
  const [time, clock] = [new Date(ms), wallClock(ms).slice(11).replace(/:00$/, "")];
  return `${time.getUTCDate()} ${MONTHS[time.getUTCMonth()]} ${time.getUTCFullYear()}${clock === "00:00" ? "" : `, ${clock}`}`;
}

function reading(line, place, first) {
  const text = line.text[place];
  if (line.style === "then") {
    const isSame = text === first.text[place] && line.y[place] === first.y[place];
    return element("span", isSame ? "not revised" : `then: ${text ?? "not yet known"}`, "then");
  }
  if (line.label === "Today" && line === first) return element("strong", text ?? "removed");
  if (!line.label) return element("strong", text);
  const part = element("span", text === null ? "" : `${line.label} `, text === null ? "" : `key ${line.style}`);
  part.append(element("strong", text ?? ""));
  return part;
}

function makeReadable(chart) {
  const { x, ms, names, lines } = JSON.parse(chart.dataset.points);
  const [cursor, dragged] = [chart.querySelector(".cursor"), chart.querySelector(".dragged")];
  const readout = chart.parentElement.querySelector(".readout");
  const [rule, ...dots] = cursor.children;
  let [place, start] = [x.length - 1, null];

  function show(wanted) {
    place = Math.max(0, Math.min(x.length - 1, wanted));
    for (const name of ["x1", "x2"]) rule.setAttribute(name, `${x[place]}%`);
    lines.forEach((line, index) => {
      dots[index].setAttribute("cx", `${x[place]}%`);
      dots[index].setAttribute("cy", `${line.y[place] ?? 0}%`);
      dots[index].setAttribute("r", line.y[place] === null ? 0 : 4.5);
    });
    cursor.setAttribute("visibility", "visible");
    const time = element("span", names?.[place] ?? spelt(ms[place]), "quiet");
    readout.replaceChildren(time, ...lines.flatMap((line) => [" ", reading(line, place, lines[0])]));
  }

  function follow(event) {
    const box = chart.getBoundingClientRect();
    const share = (100 * (event.clientX - box.left)) / box.width;
    show(x.reduce((best, one, index) => (Math.abs(one - share) < Math.abs(x[best] - share) ? index : best), 0));
    dragged.setAttribute("x", `${Math.min(x[start ?? place], x[place])}%`);
    dragged.setAttribute("width", `${Math.abs(x[start ?? place] - x[place])}%`);
  }

  function zoom() {
    const [from, to] = [Math.min(start ?? place, place), Math.max(start ?? place, place)];
    start = null;
    dragged.setAttribute("width", 0);
    if (x[to] - x[from] < 1) return;
    const query = new URLSearchParams(location.search);
    for (const key of ["range", "page"]) query.delete(key);
    query.set("from", wallClock(ms[from]).replace("T00:00:00", ""));
    query.set("to", wallClock(ms[to]).replace("T00:00:00", ""));
    location.assign(`?${query}#chart`);
  }

  chart.addEventListener("pointermove", follow);
  chart.addEventListener("pointerdown", (event) => {
    follow(event);
    // A finger that slides reads the values.
    if (event.pointerType === "touch" || event.button) return;
    start = place;
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointerup", zoom);
  chart.addEventListener("focus", () => show(place));
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -20, PageDown: 20, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    show(place + step);
  });
}

// A table that is wider than the screen would cut its numbers off, so each row becomes a card with labelled cells.
function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    const frame = table.parentElement;
    table.classList.remove("stacked");
    const isTooWide = frame.scrollWidth > frame.clientWidth;
    frame.querySelector(".layout")?.remove();
    if (!isTooWide) continue;
    const labels = [...table.tHead.rows[0].cells].map((head) => head.textContent.trim());
    for (const row of table.tBodies[0].rows) [...row.cells].forEach((cell, index) => (cell.dataset.label = labels[index]));
    const scrolls = table.classList.contains("data") && sessionStorage.getItem("layout") === "table";
    table.classList.toggle("stacked", !scrolls);
    if (!table.classList.contains("data")) continue;
    const button = element("button", scrolls ? "Fit the screen" : "Show as a table", "layout");
    button.addEventListener("click", () => {
      sessionStorage.setItem("layout", scrolls ? "cards" : "table");
      fitTables();
    });
    frame.prepend(button);
  }
}

function hintAt(select) {
  const hint = () => (select.form.elements.value.placeholder = HINTS[select.selectedOptions[0]?.dataset.kind] ?? "");
  select.addEventListener("change", hint);
  hint();
}

// Changes only what differs, so that focus, selection and scrolling stay where they are. A search is left alone.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || [old, fresh].every((node) => node.matches?.(".tools"))) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((node, index) => (olds[index] ? patch(olds[index], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

async function keepFresh(main) {
  const offline = document.querySelector("#offline");
  while (Number(main.dataset.refresh)) {
    await new Promise((wake) => setTimeout(wake, 1000 * main.dataset.refresh));
    if (document.hidden) continue;
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { headers: { Accept: "text/html" } }).catch(() => null);
    if (answer?.status === 401) return location.reload();
    const text = answer && answer.status < 500 ? await answer.text().catch(() => null) : null;
    offline.hidden = text !== null;
    if (text === null) continue;
    patch(main, new DOMParser().parseFromString(text, "text/html").querySelector("main"));
    fitTables();
  }
}

document.querySelectorAll(".chart").forEach(makeReadable);
document.querySelectorAll("select[name=column]").forEach(hintAt);
document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(event.target)) menu.open = false;
});
let width = innerWidth;
// A phone changes its height as one scrolls.
addEventListener("resize", () => width !== (width = innerWidth) && fitTables());
fitTables();
keepFresh(document.querySelector("main"));
