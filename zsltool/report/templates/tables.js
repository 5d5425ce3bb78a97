const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading, body) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const compare = (a, b) => {
    if (!heading.classList.contains("number")) return sign * collator.compare(a, b);
    const [x, y] = [a, b].map((number) => parseFloat(number.replaceAll(",", "")));
    // Gaps go last in either direction.
    return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
  };
  body.append(...[...body.rows].sort((a, b) => compare(text(a), text(b))));
}

for (const box of document.querySelectorAll(".sortable")) {
  const body = box.querySelector("tbody");
  for (const heading of box.querySelectorAll("th")) heading.onclick = () => sortBy(heading, body);
  box.querySelector("input")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.toLowerCase();
    for (const row of body.rows) {
      row.hidden = ![...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    }
  });
}
