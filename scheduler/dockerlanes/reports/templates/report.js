// Sorts and filters the tables of lanes and of test cases.
const { compare } = new Intl.Collator(undefined, { numeric: true });

// Calls `sort(column, sign)` when a column's title is clicked.
function sortable(table, isNumeric, sort) {
  const titles = [...table.tHead.rows[0].cells];
  titles.forEach((title, column) => title.addEventListener("click", () => {
    const descending = title.ariaSort ? title.ariaSort === "ascending" : isNumeric(column);
    titles.forEach((other) => other.removeAttribute("aria-sort"));
    title.setAttribute("aria-sort", descending ? "descending" : "ascending");
    sort(column, descending ? -1 : 1);
  }));
}

// Calls `filter(matches)` as the user types. A text matches if it has every word.
function searchable(section, filter) {
  const input = section.querySelector("input");
  input.hidden = false;
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+|::/);
    filter((text) => words.every((word) => text.includes(word)));
  });
}

// The table of lanes is in the page already, and reads whole without this.
function showLanes(section) {
  const table = section.querySelector("table");
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const isNumeric = (column) => column > 1 && column < rows[0].cells.length - 1;
  sortable(table, isNumeric, (column, sign) => {
    const key = (row) => row.cells[column].dataset.key ?? row.cells[column].textContent;
    const order = isNumeric(column) ? (a, b) => (key(a) || -1) - (key(b) || -1) : (a, b) => compare(key(a), key(b));
    body.replaceChildren();
    rows.sort((a, b) => sign * order(a, b)).forEach((row) => body.append(row));
  });
  searchable(section, (matches) => {
    for (const row of rows) {
      row.hidden = !matches([...row.cells].map((cell) => cell.textContent).join("\n").toLowerCase());
    }
  });
}

function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  const whole = Math.round(seconds);
  return whole < 60 ? `${+seconds.toFixed(1)}s` : `${Math.floor(whole / 60)}m${String(whole % 60).padStart(2, "0")}s`;
}

// There can be 200,000 cases, so only the first that match become rows.
function showCases(section) {
  const PAGE = 200;
  const data = JSON.parse(section.querySelector("script").textContent);
  const cases = data.rows.map(([rank, seconds, group, name, message]) => {
    const [lane, file, classname] = data.groups[group];
    return { rank, seconds, name, message, lane, file, classname };
  });
  const table = section.querySelector("table");
  const body = table.tBodies[0];
  const [status, more] = section.querySelector(".paging").children;
  let matches = null;
  let found = cases;

  function addRow(each) {
    const [outcome, tone] = data.outcomes[each.rank];
    const row = body.insertRow();
    for (const text of [each.name, outcome, duration(each.seconds), each.file, each.lane, each.message]) {
      row.insertCell().textContent = text;
    }
    row.cells[1].className = tone;
    if (!each.name.includes(each.classname)) {
      row.cells[0].appendChild(document.createElement("small")).textContent = each.classname;
    }
  }

  function addPage() {
    found.slice(body.rows.length, body.rows.length + PAGE).forEach(addRow);
    const [shown, total] = [body.rows.length, found.length].map((count) => count.toLocaleString("en"));
    status.textContent = found.length ? `Showing ${shown} of ${total}` : "No case matches";
    more.hidden = body.rows.length === found.length;
  }

  function refresh() {
    const text = (each) => each.text ??=
      [each.name, each.classname, data.outcomes[each.rank][0], each.file, each.lane, each.message].join("\n").toLowerCase();
    found = matches ? cases.filter((each) => matches(text(each))) : cases;
    body.replaceChildren();
    table.parentElement.scrollTop = 0;
    addPage();
  }

  sortable(table, (column) => column === 2, (column, sign) => {
    const key = ["name", "rank", "seconds", "file", "lane", "message"][column];
    cases.sort((a, b) => sign * (a[key] < b[key] ? -1 : a[key] > b[key] ? 1 : 0));
    refresh();
  });
  searchable(section, (wanted) => {
    matches = wanted;
    refresh();
  });
  more.addEventListener("click", addPage);
  refresh();
}

document.querySelectorAll("#lanes").forEach(showLanes);
document.querySelectorAll("#cases").forEach(showCases);
