// One item being edited. What has been typed lives in this page alone, whichever view shows it.
"use strict";

(function editing() {
  const editor = byId("editor");
  const text = byId("yaml");
  const { kind, noun, zone } = editor.dataset;
  const [url, list] = [`/api/configuration/${kind}`, `/configuration/${kind}`];
  const names = JSON.parse(editor.dataset.names);
  const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
  let edits = 0; // a trial speaks only for the settings that it was made with
  const changed = () => (edits++, byId("trial").replaceChildren(), editor.toggleAttribute("data-unsaved", true));
  let read = JSON.parse(editor.dataset.item); // null for a new item
  let { view } = editor.dataset;
  let form;
  const root = { value: structuredClone(read?.value) ?? (kind === "routines" ? { tasks: { task1: {} } } : {}) };

  // In the draft, a secret typed in the form is a stand-in too, so that the YAML view does not show it.
  const secrets = new Map();
  const TYPED = /(['"]?)(•••typed \d+•••)\1/g;
  const revealed = (source) => source.replace(TYPED, (whole, _, key) => (secrets.has(key) ? JSON.stringify(secrets.get(key)) : whole));

  function typed(show = (source) => source) {
    const where = read ? { name: read.name, revision: read.revision } : { file: byId("file").value };
    if (view === "yaml") return { ...where, yaml: show(text.value) };
    const basis = text.value.trim() && text.value !== read?.yaml ? show(text.value) : null;
    return { ...where, new_name: byId("name").value, value: JSON.parse(show(JSON.stringify(root.value))), based_on: basis };
  }

  async function bothViews(request = typed()) {
    if (request.yaml?.trim() === "") return { name: "", value: {}, yaml: "" };
    const isNameless = !read && request.new_name?.trim() === "";
    return ferrybus.call("POST", `${url}/draft`, isNameless ? { ...request, new_name: "unnamed" } : request);
  }

  function show(draft) {
    [byId("name").value, root.value, text.value] = [draft.name === "unnamed" && !read ? "" : draft.name, draft.value, draft.yaml];
    form?.draw();
    numberLines();
  }

  // `change` takes the item's value, and gives the new one.
  async function changeValue(change, basis) {
    const draft = await bothViews();
    const request = { ...typed(), yaml: null, new_name: draft.name, based_on: basis ?? draft.yaml, value: change(draft.value) };
    show(await bothViews(request));
    changed();
  }

  async function switchTo(next) {
    clearMistakes();
    if (next !== view && "unsaved" in editor.dataset) show(await bothViews());
    view = next;
    for (const each of document.querySelectorAll("[data-in]")) each.hidden = each.dataset.in !== view;
    for (const each of document.querySelectorAll("a[data-view]")) each.ariaCurrent = each.dataset.view === view ? "page" : null;
    const address = new URL(location);
    address.searchParams.set("view", view);
    history.replaceState(null, "", address);
  }

  function numberLines(wrong = []) {
    text.rows = Math.max(text.value.split("\n").length + 1, 14);
    const numbers = Array.from({ length: text.rows - 1 }, (_, at) => at + 1);
    byId("lines").replaceChildren(...numbers.map((each) => element("div", { className: wrong.includes(each) ? "bad" : "" }, String(each))));
  }

  function clearMistakes() {
    editor.querySelectorAll(".wrong").forEach((each) => each.remove());
    byId("mistakes").replaceChildren();
    numberLines();
  }

  function showMistakes(mistakes) {
    clearMistakes();
    byId("review").close();
    const fields = new Map([...editor.querySelectorAll("[data-path]")].map((each) => [each.dataset.path, each]));
    const listed = [];
    for (const mistake of mistakes) {
      const paths = (mistake.field ?? []).map((_, at, path) => path.slice(0, path.length - at).join("/"));
      const field = view === "form" && paths.map((path) => fields.get(path)).find(Boolean);
      if (field) {
        const isBlank = field.matches(".field") && /^'\w+' is missing/.test(mistake.message); // its help says the rest
        field.append(element("p", { className: "wrong" }, isBlank ? "This is required." : withRemedy(mistake.message)));
        for (let fold = field; (fold = fold.parentElement.closest("details")); ) fold.open = true;
      } else if (mistake.item_line) {
        listed.push(drawMistake({ message: (view === "yaml" ? `Line ${mistake.item_line}: ` : "") + mistake.message }));
      } else listed.push(drawMistake(mistake));
    }
    const marked = mistakes.length - listed.length;
    const count = marked ? [notice("bad", `Nothing was saved. ${marked === 1 ? "One mistake is" : `${marked} mistakes are`} marked above.`)] : [];
    byId("mistakes").replaceChildren(...count, ...listed);
    numberLines(mistakes.map((each) => each.item_line));
    editor.querySelector(view === "form" ? ".wrong" : "#lines .bad")?.scrollIntoView({ block: "center" });
  }

  function showRefusal({ message }) {
    const [, line, rest] = /Line (\d+): (.*)/.exec(message) ?? [];
    showMistakes([{ message: rest ?? message, item_line: Number(line), field: message.startsWith("name:") ? ["name"] : null }]);
  }

  // Of two changes to `base`, both; where they meet, `mine`. The other one's are listed in `told`.
  function merged(base, mine, theirs, path, told) {
    if (same(base, theirs)) return mine;
    if (![base, mine, theirs].every(isMapping)) {
      const spelt = (value) => (value === undefined ? "nothing" : typeof value === "string" ? value : JSON.stringify(value));
      const clashes = !same(base, mine) && !same(mine, theirs);
      told.push(`${path.join(".") || "It"}: was ${spelt(base)}, and is now ${spelt(theirs)}.${clashes ? ` Saving replaces that with your ${spelt(mine)}.` : ""}`);
      return clashes ? mine : theirs;
    }
    const entries = Object.keys({ ...theirs, ...mine }).map((key) => [key, merged(base[key], mine[key], theirs[key], [...path, key], told)]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  // Returns whether someone else has changed the item. The draft then builds on their version.
  async function catchUp() {
    const base = read;
    const now = await ferrybus.call("GET", `${url}/${encodeURIComponent(base.name)}`).catch((error) => (error.status === 404 ? null : base));
    if (now?.revision === base.revision) return false;
    const told = [];
    if (now) {
      const isUntouched = text.value === base.yaml;
      await changeValue((mine) => merged(base.value, mine, now.value, [], told), isUntouched ? now.yaml : undefined);
    }
    read = now;
    clearMistakes();
    byId("review").close();
    const news = now
      ? `Nothing was saved, because someone else has changed this ${noun}. Your changes are now on top of theirs: check and review again.`
      : `Nothing was saved, because someone else has deleted or renamed this ${noun}. Saving now makes a new one.`;
    byId("mistakes").replaceChildren(element("div", { className: "notice warn" }, news, element("ul", {}, told.map((each) => element("li", {}, each)))));
    return true;
  }

  // Gives nothing if it has shown why there is no answer to go on with.
  async function send(path, more) {
    clearMistakes();
    try {
      const answer = await ferrybus.call("POST", url + path, { ...typed(revealed), ...more });
      return answer.mistakes.length ? showMistakes(answer.mistakes) : answer;
    } catch (error) {
      try {
        if (!(read && [400, 409].includes(error.status) && (await catchUp()))) showRefusal(error);
      } catch (later) {
        showRefusal(later);
      }
    }
  }

  async function tryOut() {
    byId("trial").replaceChildren();
    const request = read || view === "yaml" || byId("name").value.trim() ? {} : { new_name: "unnamed" };
    const before = edits;
    const answer = await whileBusy(byId("try"), "Trying…", () => send("/trial", request));
    if (!answer) return;
    if (edits !== before) return byId("trial").replaceChildren(notice("warn", "The settings have changed during the test. Try them again."));
    const trust = ({ field, fingerprint }) => changeValue((value) => withSet(value, field, fingerprint)).then(tryOut, showRefusal);
    byId("trial").replaceChildren(drawTrial(answer.trial, trust));
    byId("trial").scrollIntoView({ block: "center" });
  }

  function withSet(value, [key, ...deeper], last) {
    if (key === undefined) return last;
    if (typeof key === "string") return { ...value, [key]: withSet(value[key], deeper, last) };
    return Array.isArray(value) ? value.with(key, withSet(value[key], deeper, last)) : withSet(value, deeper, last);
  }

  editor.addEventListener("input", changed);
  text.addEventListener("input", () => numberLines());
  addEventListener("beforeunload", (event) => "unsaved" in editor.dataset && event.preventDefault());
  for (const tab of document.querySelectorAll("a[data-view]")) {
    tab.addEventListener("click", (event) => (event.preventDefault(), switchTo(tab.dataset.view).catch(showRefusal)));
  }
  editor.addEventListener("submit", (event) => {
    event.preventDefault();
    review(editor.querySelector(".save-bar .primary"), "Review the change", list, (save) => send("", { save }));
  });
  byId("try")?.addEventListener("click", tryOut);
  byId("delete")?.addEventListener("click", ({ target }) => {
    const { name, revision } = read;
    review(target, `Delete ${name}`, list, (save) => ferrybus.call("POST", url, { name, revision, delete: true, save }));
  });

  const describe = () => ferrybus.call("GET", "/api/configuration/forms");
  const described = describe();

  // What was made in another tab can be chosen here.
  addEventListener("focus", async () => {
    const state = await fetch("/api/configuration").then((answer) => answer.json()).catch(() => ({}));
    if (!state.names || same(state.names, names)) return;
    Object.assign(await described, await describe()); // it has the connections' types
    Object.assign(names, state.names);
    form?.draw();
  });

  numberLines();
  described.then(
    (forms) => (form = drawForm(byId("fields"), { forms, kind, names, root, secrets, zone, changed, inForce: read?.in_force ?? [] })),
    (error) => byId("fields").replaceChildren(notice("bad", error.message)),
  );
})();
