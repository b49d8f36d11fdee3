// The way of every change to the configuration: check it, show mistakes or the difference, and save on confirmation.
"use strict";

(function configuration() {
  const byId = (id) => document.getElementById(id);
  const notice = (tone, ...content) => element("p", { className: `notice ${tone}` }, ...content);
  const placeOf = ({ file, line }) => (file ? element("code", {}, `${file}:${line} `) : "");
  const editor = byId("editor");
  let isUnsaved = false;

  function drawDifference({ file, note, lines }) {
    const tones = { "+": "good", "-": "bad", "@": "plain" };
    const drawn = lines.map((line) => element("div", { className: tones[line[0]] ?? "" }, line));
    const header = element("header", {}, element("h3", { className: "mono" }, file), element("small", {}, note));
    return element("section", { className: "card flush" }, header, drawn.length && element("div", { className: "diff" }, drawn));
  }

  function showAtFields(mistakes) {
    const fields = new Map([...editor.querySelectorAll("[data-path]")].map((each) => [each.dataset.path, each]));
    const elsewhere = [];
    for (const mistake of mistakes) {
      const paths = (mistake.field ?? []).map((_, at, path) => path.slice(0, path.length - at).join("/"));
      const field = paths.map((path) => fields.get(path)).find(Boolean);
      if (!field) elsewhere.push(notice("bad", placeOf(mistake), mistake.message));
      const isBlank = field?.matches(".field") && /^'\w+' is missing/.test(mistake.message); // its help says the rest
      field?.append(element("p", { className: "wrong" }, isBlank ? "This is required." : mistake.message));
      for (let fold = field; (fold = fold?.parentElement.closest("details")); ) fold.open = true;
    }
    const marked = mistakes.length - elsewhere.length;
    const count = marked ? [notice("bad", `Nothing was saved. ${marked === 1 ? "One mistake is" : `${marked} mistakes are`} marked above.`)] : [];
    byId("mistakes").replaceChildren(...count, ...elsewhere);
    editor.querySelector(".wrong")?.scrollIntoView({ block: "center" });
  }

  async function send(button, url, body) {
    const label = button.textContent;
    Object.assign(button, { disabled: true, textContent: body.save ? "Saving…" : "Checking…" });
    try {
      return await ferrybus.call("POST", url, body);
    } catch ({ message }) {
      const field = message.startsWith("name:") ? ["name"] : null;
      return { summary: "", mistakes: [{ message, field }], differences: [], notes: [] };
    } finally {
      Object.assign(button, { disabled: false, textContent: label });
    }
  }

  function showReview({ mistakes, notes, differences }, title) {
    byId("review-title").textContent = title;
    byId("review-body").replaceChildren(
      ...mistakes.map((each) => notice("bad", placeOf(each), each.message)),
      ...(mistakes.length ? [] : [notice("good", differences.length ? "The whole configuration is valid with this change." : "Nothing has changed.")]),
      ...notes.map((each) => notice("warn", each)),
      ...differences.map(drawDifference),
    );
    byId("confirm").hidden = mistakes.length > 0 || !differences.length;
    if (!byId("review").open) byId("review").showModal();
  }

  async function review(button, title, url, body, then, showMistakes) {
    const answer = await send(button, url, body);
    if (showMistakes && answer.mistakes.length) return showMistakes(answer.mistakes);
    showReview(answer, title);
    byId("confirm").onclick = async ({ target }) => {
      const result = await send(target, url, { ...body, save: true });
      if (!result.saved) return showReview(result, title);
      isUnsaved = false;
      sessionStorage.setItem("toast", `You ${result.summary}.`);
      location.assign(then);
    };
  }

  byId("restore")?.addEventListener("click", ({ target }) => {
    const { version, present } = target.dataset;
    review(target, `Go back to version ${version}`, `/api/configuration/versions/${version}/restore`, { present }, "/configuration/versions");
  });
  if (!editor) return;

  const { kind, view, name, revision } = editor.dataset;
  const [url, list] = [`/api/configuration/${kind}`, `/configuration/${kind}`];
  const root = { value: name ? JSON.parse(editor.dataset.value) : kind === "routines" ? { tasks: { task1: {} } } : {} };

  editor.addEventListener("input", () => (isUnsaved = true));
  addEventListener("beforeunload", (event) => isUnsaved && event.preventDefault());
  byId("delete")?.addEventListener("click", ({ target }) => review(target, `Delete ${name}`, url, { name, revision, delete: true }, list));
  editor.addEventListener("submit", (event) => {
    event.preventDefault();
    editor.querySelectorAll(".wrong").forEach((each) => each.remove());
    byId("mistakes").replaceChildren();
    const file = name ? null : byId("file").selectedOptions[0];
    const where = name ? { name, revision } : { file: file.value, revision: file.dataset.revision };
    const what = view === "yaml" ? { yaml: byId("yaml").value } : { new_name: byId("name").value, value: root.value };
    review(editor.querySelector("button.primary"), "Review the change", url, { ...where, ...what }, list, showAtFields);
  });

  if (view === "form") {
    const names = JSON.parse(editor.dataset.names);
    ferrybus.call("GET", "/api/configuration/forms").then(
      (forms) => drawForm(byId("fields"), { forms, kind, names, root, changed: () => (isUnsaved = true) }),
      (error) => byId("fields").replaceChildren(notice("bad", error.message)),
    );
  }
})();
