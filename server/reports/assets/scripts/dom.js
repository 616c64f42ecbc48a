// Building elements. Strings only ever become text nodes, so no name is read as markup.

const FOLDED_LENGTH = 12;

const find = (selector) => document.querySelector(selector);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

// Children may be nested in lists, and those that are null or false are left out.
function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

// Returns whether it is shown, so that a figure with nothing to show can stop there.
function showIf(selector, condition) {
  find(selector).hidden = !condition;
  return Boolean(condition);
}

// The styles turn a part of 1 into a bar's length or a cell's depth of colour.
function withPart(made, part) {
  made.style.setProperty("--part", part || 0);
  return made;
}

const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);
const paragraph = (className, ...children) => element("p", { className }, children);

function fact(label, value, remark) {
  const described = element("dd", {}, value, remark && element("small", {}, remark));
  return element("div", {}, element("dt", {}, label), described);
}

function nameButton(name, onclick) {
  return element("button", { type: "button", className: "name link", title: name, onclick }, name);
}

// A column has a title, a `cell` for each row, and perhaps a class. The first heads its row.
function fillTable(table, columns, rows) {
  const head = columns.map(({ title, className = "" }) => element("th", { className }, title));
  const cells = (row) =>
    columns.map(({ cell, className = "" }, i) =>
      element(i ? "td" : "th", { className }, cell(row)),
    );
  fill(
    table,
    element("thead", {}, element("tr", {}, head)),
    element(
      "tbody",
      {},
      rows.map((row) => element("tr", {}, cells(row))),
    ),
  );
}

// The items that a section shows. Its button unfolds the rest, and stays so as the report changes.
function folded(section, items, noun, redraw, length = FOLDED_LENGTH) {
  const button = find(`${section} .fold`);
  const open = button.ariaExpanded === "true";
  button.hidden = items.length <= length;
  button.ariaExpanded = open;
  button.textContent = open ? `Show only the first ${length}` : `Show all ${items.length} ${noun}`;
  button.onclick = () => {
    button.ariaExpanded = !open;
    redraw();
  };
  return open ? items : items.slice(0, length);
}
