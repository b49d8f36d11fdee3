// The way of every change to the configuration: check it, show mistakes or the difference, and save on confirmation.
"use strict";

const byId = (id) => document.getElementById(id);
const notice = (tone, ...content) => element("p", { className: `notice ${tone}` }, ...content);
const inNewTab = (text, href) => element("a", { href, target: "_blank" }, text);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

async function whileBusy(button, text, work) {
  const label = button.textContent;
  Object.assign(button, { disabled: true, textContent: text });
  try {
    return await work();
  } finally {
    Object.assign(button, { disabled: false, textContent: label });
  }
}

// A mistake that cannot stand at a field says where it is, and leads there.
function drawMistake({ file, line, item, message }) {
  const place = item ? inNewTab(item[1], `/configuration/${item.map(encodeURIComponent).join("/")}`) : file && element("code", {}, `${file}:${line}`);
  return notice("bad", place, place && ": ", ...withRemedy(message));
}

const withRemedy = (message) =>
  message.includes("'smtp:") ? [`${message} `, inNewTab("Set up the mail server", "/configuration/smtp/new")] : [message];

function drawDifference({ file, note, lines }) {
  const tones = { "+": "good", "-": "bad", "@": "plain" };
  const drawn = lines.map((line) => element("div", { className: tones[line[0]] ?? "" }, line));
  const header = element("header", {}, element("h3", { className: "mono" }, file), element("small", {}, note));
  return element("section", { className: "card flush" }, header, drawn.length && element("div", { className: "diff" }, drawn));
}

// `choices` maps each button's label to what it does.
function showDialog(title, content, choices) {
  const dialog = byId("review");
  const buttons = Object.entries(choices).map(([label, act], index) =>
    element("button", { type: "button", onclick: ({ target }) => act(target), ...(!index && { id: "confirm", className: "primary" }) }, label),
  );
  byId("review-title").textContent = title;
  byId("review-body").replaceChildren(...content);
  byId("review-choices").replaceChildren(...buttons);
  if (!dialog.open) dialog.showModal();
}

// `send(save)` gives the review, or nothing if it has shown the outcome itself.
async function review(button, title, then, send, save = false) {
  const failed = ({ message }) => ({ mistakes: [{ message }], notes: [], differences: [] });
  const answer = await whileBusy(button, save ? "Saving…" : "Checking…", () => send(save).catch(failed));
  if (!answer) return;
  if (answer.saved) {
    byId("editor")?.removeAttribute("data-unsaved");
    sessionStorage.setItem("toast", `You ${answer.summary}.`);
    return location.assign(then);
  }
  const { mistakes, notes, differences } = answer;
  const verdict = notice("good", differences.length ? "The whole configuration is valid with this change." : "Nothing has changed.");
  const content = [...(mistakes.length ? mistakes.map(drawMistake) : [verdict]), ...notes.map((each) => notice("warn", each))];
  const choices = mistakes.length || !differences.length ? {} : { Save: (confirm) => review(confirm, title, then, send, true) };
  showDialog(title, [...content, ...differences.map(drawDifference)], choices);
}

byId("restore")?.addEventListener("click", ({ target }) => {
  const { version, present } = target.dataset;
  const send = (save) => ferrybus.call("POST", `/api/configuration/versions/${version}/restore`, { present, save });
  review(target, `Go back to version ${version}`, "/configuration/versions", send);
});
