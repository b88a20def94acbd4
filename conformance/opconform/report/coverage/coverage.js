// Sorting, the jump to the next miss, and each line's branches and clauses.
document.addEventListener("DOMContentLoaded", () => document.querySelectorAll(".cov").forEach(root => {
  const all = selector => [...root.querySelectorAll(selector)];
  const onClick = (selector, act) =>
    all(selector).forEach(each => each.addEventListener("click", event => act(each, event)));
  const choice = root.querySelector("select");
  const clauses = all("option[data-url]");
  const ranBy = button => {
    const mask = BigInt(`0x${button.dataset.clauses}`);
    return clauses.filter((_, place) => (mask >> BigInt(place)) & 1n);
  };
  const toggle = (button, list) => {
    list.hidden = button.getAttribute("aria-expanded") === "true";
    button.setAttribute("aria-expanded", !list.hidden);
  };

  onClick(".cov-sort", button => {
    const heading = button.parentElement, body = button.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const order = (a, b) =>
      a.dataset.value ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent);
    const cell = row => row.cells[heading.cellIndex];
    const largerFirst = (a, b) => (cell(b).dataset.size ?? 0) - (cell(a).dataset.size ?? 0);
    body.append(...[...body.rows].sort((a, b) => sign * order(cell(a), cell(b)) || largerFirst(a, b)));
  });

  onClick(".cov-next", (_, event) => {
    const misses = all(".cov-miss, .cov-part"), here = Number(location.hash.slice(2)) || 0;
    event.preventDefault();
    location.hash = (misses.find(row => Number(row.id.slice(1)) > here) ?? misses[0]).id;
  });

  onClick("[data-branches]", button => toggle(button, button.closest("tr").querySelector(".cov-taken")));

  onClick("[data-clauses]", button => {
    const cell = button.closest("tr").lastElementChild;
    if (!cell.querySelector(".cov-clauses")) {
      const list = cell.appendChild(document.createElement("ul")), ran = ranBy(button);
      const item = () => list.appendChild(document.createElement("li"));
      list.className = "cov-clauses";
      item().textContent = ran.length ? "Run by:" : "Run outside the clauses: on loading, or by a unit test.";
      for (const { value, dataset: { url } } of ran) {
        const name = item().appendChild(document.createElement(url ? "a" : "span"));
        name.textContent = value;
        if (url) name.href = url;
      }
    }
    toggle(button, cell.querySelector(".cov-clauses"));
  });

  if (!choice) return;
  const mark = () => all("[data-clauses]").forEach(button =>
    button.closest("tr").classList.toggle("cov-marked", ranBy(button).some(clause => clause.selected)));
  // The address holds the choice, so that going back to the page brings it back.
  const follow = () => {
    const wanted = new URLSearchParams(location.search).get("clause");
    choice.value = clauses.some(clause => clause.value === wanted) ? wanted : "";
    mark();
  };
  choice.addEventListener("change", () => {
    const address = new URL(location);
    if (choice.value) address.searchParams.set("clause", choice.value);
    else address.searchParams.delete("clause");
    history.replaceState(history.state, "", address);
    mark();
  });
  for (const event of ["pageshow", "popstate"]) addEventListener(event, follow);
  follow();
}));
