// Sorts and filters the table of lanes. The page reads whole without it.
const table = document.querySelector("table");
if (table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const titles = [...table.tHead.rows[0].cells];
  const { compare } = new Intl.Collator(undefined, { numeric: true });

  titles.forEach((title, column) => title.addEventListener("click", () => {
    const numeric = column > 1 && column < titles.length - 1;
    const descending = title.ariaSort ? title.ariaSort === "ascending" : numeric;
    const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent;
    const order = numeric ? (a, b) => (key(a) || -1) - (key(b) || -1) : (a, b) => compare(key(a), key(b));
    titles.forEach((other) => other.removeAttribute("aria-sort"));
    title.setAttribute("aria-sort", descending ? "descending" : "ascending");
    body.replaceChildren();
    rows.sort((a, b) => (descending ? order(b, a) : order(a, b))).forEach((row) => body.append(row));
  }));

  const filter = document.querySelector("input");
  filter.hidden = false;
  filter.addEventListener("input", () => {
    const wanted = filter.value.toLowerCase();
    for (const row of rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });
}
