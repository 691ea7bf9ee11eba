function bindControl(id, update) {
  const control = document.getElementById(id);
  control?.addEventListener("input", () => update(control));
}

bindControl("swipe", ({ value }) => {
  document.getElementById("viewer").style.setProperty("--swipe", `${value}%`);
});

bindControl("toggle", ({ checked }) => {
  document.getElementById("overlay").hidden = !checked;
});

bindControl("step", ({ value }) => {
  for (const side of document.querySelectorAll(".side")) {
    const images = [...side.querySelectorAll("img")];
    const current = images[Math.min(value, images.length - 1)];
    for (const image of images) image.hidden = image !== current;
    side.querySelector(".tag").textContent = current.alt;
  }
});

const collator = new Intl.Collator(undefined, { numeric: true });

function compareCells(first, second, direction) {
  // Empty cells are last in both directions.
  if (first === "" || second === "") return (first === "") - (second === "");
  return direction * (typeof first === "number" ? first - second : collator.compare(first, second));
}

// The screen shows one more page of rows on request, because layout time grows with the row count.
function initialiseTable(table) {
  const toolbar = table.parentElement.previousElementSibling;
  const moreButton = table.parentElement.nextElementSibling;
  const filter = toolbar.querySelector("input");
  const headers = [...table.tHead.rows[0].cells];
  const pageSize = Number(moreButton.dataset.pageSize);
  const deferredRows = table.querySelector("template")?.content.children ?? [];
  const rows = [...table.tBodies[0].rows, ...deferredRows].map((element) => {
    const texts = Array.from(element.children, (cell) => cell.textContent);
    return { element, texts, searchText: texts.join("\t").toLowerCase() };
  });
  let rowLimit = pageSize;

  function renderRows(limit) {
    const query = filter.value.trim();
    const words = query.toLowerCase().split(/\s+/);
    const matches = rows.filter((row) => words.every((word) => row.searchText.includes(word)));
    const fragment = document.createDocumentFragment();
    for (const row of matches.slice(0, limit)) fragment.append(row.element);
    table.tBodies[0].replaceChildren(fragment);
    moreButton.hidden = matches.length <= limit;
    const [shown, total] = [Math.min(matches.length, limit), rows.length].map((count) =>
      count.toLocaleString("en"),
    );
    const condition = query ? `, filtered by "${query}"` : "";
    toolbar.querySelector("output").textContent = `${shown} of ${total} rows${condition}`;
  }

  function sortRows(header, column) {
    const isNumeric = header.classList.contains("number");
    const previousOrder = header.getAttribute("aria-sort");
    const isDescending = previousOrder ? previousOrder === "ascending" : isNumeric;
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    for (const row of rows) {
      const text = row.texts[column];
      row.key = isNumeric && text ? parseFloat(text.replaceAll(",", "")) : text;
    }
    rows.sort((first, second) => compareCells(first.key, second.key, isDescending ? -1 : 1));
    renderRows(rowLimit);
  }

  headers.forEach((header, column) => {
    header.addEventListener("click", () => sortRows(header, column));
    header.addEventListener("keydown", ({ key }) => key === "Enter" && sortRows(header, column));
  });
  filter.addEventListener("input", () => renderRows(rowLimit));
  moreButton.addEventListener("click", () => renderRows((rowLimit += pageSize)));
  window.addEventListener("beforeprint", () => renderRows(Infinity));
  window.addEventListener("afterprint", () => renderRows(rowLimit));
  renderRows(rowLimit);
}

document.querySelectorAll("table.interactive").forEach(initialiseTable);
