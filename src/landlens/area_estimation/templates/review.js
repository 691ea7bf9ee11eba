"use strict";
const getElement = (id) => document.getElementById(id);
const { storageKey, fields, crops } = JSON.parse(getElement("data").textContent);
const classButtons = [...document.querySelectorAll("[data-code]")];
const labels = JSON.parse(localStorage.getItem(storageKey)) ?? crops.map(() => null);
let pointIndex = Math.max(labels.indexOf(null), 0);

function showPoint(index) {
  pointIndex = Math.min(Math.max(index, 0), crops.length - 1);
  const labelledCount = labels.filter((label) => label !== null).length;
  getElement("title").textContent = `Point ${fields.id[pointIndex]} of ${crops.length}`;
  getElement("progress").value = labelledCount / crops.length;
  getElement("status").textContent = `${labelledCount} labelled`;
  document.querySelectorAll(".crop img").forEach((image, imageIndex) => {
    image.src = crops[pointIndex][imageIndex];
  });
  for (const button of classButtons) {
    button.setAttribute("aria-pressed", button.dataset.code === labels[pointIndex]);
  }
}

function setLabel(code) {
  labels[pointIndex] = code;
  localStorage.setItem(storageKey, JSON.stringify(labels));
  const laterIndex = labels.indexOf(null, pointIndex);
  const unlabelledIndex = laterIndex >= 0 ? laterIndex : labels.indexOf(null);
  showPoint(unlabelledIndex >= 0 ? unlabelledIndex : pointIndex);
}

function exportLabels() {
  const columns = { ...fields, reference: labels };
  const rows = crops.map((_, index) => Object.values(columns).map((values) => values[index]));
  const text = [Object.keys(columns), ...rows].map((row) => `${row.join(",")}\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "samples.csv";
  link.click();
}

for (const button of classButtons) button.onclick = () => setLabel(button.dataset.code);
getElement("previous").onclick = () => showPoint(pointIndex - 1);
getElement("next").onclick = () => showPoint(pointIndex + 1);
getElement("magnify").onclick = () => document.body.classList.toggle("magnified");
getElement("export").onclick = exportLabels;

const buttonsByKey = new Map([
  ...classButtons.map((button) => [button.dataset.key, button]),
  ["arrowleft", getElement("previous")],
  ["arrowright", getElement("next")],
  [" ", getElement("magnify")],
]);
document.addEventListener("keydown", (event) => {
  const button = buttonsByKey.get(event.key.toLowerCase());
  if (!button || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // A key that is held down must not label points that were not seen.
  if (!(event.repeat && classButtons.includes(button))) button.click();
});
showPoint(pointIndex);
