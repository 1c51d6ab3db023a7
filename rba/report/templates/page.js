// Sorting, searching and shortening of tables. Without this script every row shows, in the order written.
const FIRST_ROWS = 20;
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

// Reads "1,234", "<0.1%", "−0.05", "∞" and the start of "12–34%". A dash gives NaN.
function numberIn(text) {
  return parseFloat(text.replace(/[,<>]/g, "").replace("−", "-").replace("∞", "Infinity"));
}

function enhance(table) {
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const written = [...body.rows];
  const nameColumns = headers.flatMap((header, column) => (header.matches(".name") ? [column] : []));
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search the table" });
  const status = element("span", { className: "quiet", role: "status" });
  const more = element("button", { type: "button" });
  let rows = written;
  let everything = written.length <= FIRST_ROWS + 3;

  function show() {
    const wanted = search.value.trim().toLowerCase();
    const holds = (row) => nameColumns.some((c) => row.cells[c].textContent.toLowerCase().includes(wanted));
    const found = wanted ? rows.filter(holds) : rows;
    const shown = everything ? found : found.slice(0, FIRST_ROWS);
    body.replaceChildren(...shown);
    status.textContent = `${shown.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
    more.textContent = everything ? "Show fewer" : "Show all";
    more.hidden = found.length <= FIRST_ROWS;
  }

  function sortBy(column) {
    const names = nameColumns.includes(column);
    const was = headers[column].ariaSort;
    const ascending = was ? was === "descending" : names;
    const keyed = written.map((row) => {
      const text = row.cells[column].textContent.trim();
      return { row, key: names ? text : numberIn(text) };
    });
    keyed.sort(({ key: a }, { key: b }) => {
      if (names) return collator.compare(a, b) * (ascending ? 1 : -1);
      // Blanks go last either way.
      if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
      return ((a > b) - (a < b)) * (ascending ? 1 : -1);
    });
    rows = keyed.map(({ row }) => row);
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[column].ariaSort = ascending ? "ascending" : "descending";
    show();
  }

  headers.forEach((header, column) => {
    const button = element("button", { type: "button", onclick: () => sortBy(column) });
    button.append(...header.childNodes);
    header.append(button);
  });
  if (everything) return;
  search.oninput = show;
  more.onclick = () => {
    everything = !everything;
    show();
  };
  if (table.id !== "cell-table") addEventListener("beforeprint", () => everything || more.click());
  const tools = element("div", { className: "tools" });
  tools.append(search, status, more);
  table.parentElement.before(tools);
  show();
}

document.querySelectorAll("table.sortable").forEach(enhance);

// Paper cannot be unfolded. The table of every label and group is left to the JSON.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open], #cells)")];
  unfolded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => unfolded.forEach((details) => (details.open = false)));
