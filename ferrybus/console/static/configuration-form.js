// Draws an item's form from the fields that service/editing/forms.py describes.
// The form changes the item's value in place, so whatever nobody touches goes back exactly as it came.
"use strict";

const isMapping = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

// Hints are spelt as YAML, so their quotes and brackets get typed too. Pasted text brings spaces.
const asTyped = {
  ITEM: String.raw`\s*(?:"[^"]*"\s*|'[^']*'\s*|[^,"'[\]{}\s][^,"'[\]{}]*)`,
  text: (text) => (text.trim() || text).replace(/^"([^"]+)"$|^'([^']+)'$/, "$1$2"),
  within(open, close, text) {
    const isWhole = new RegExp(`^\\${open}${this.ITEM}(?:,${this.ITEM})*\\${close}$`).test(text.trim());
    return isWhole ? text.match(new RegExp(this.ITEM, "g")).map(this.text) : null;
  },
  items(text, key) {
    const items = this.within("[", "]", text);
    const isGlob = ["match", "exclude", "manifest", "units"].includes(key) && /^\[[^,"'*?]*\]$/.test(text.trim());
    return items && !isGlob ? items : [["command", "sql"].includes(key) ? text : this.text(text)];
  },
};

function drawForm(place, { forms, kind, names, root, secrets, zone, changed, inForce }) {
  const isText = (value) => value == null || typeof value === "string";
  const asList = (value) => (value == null ? [] : [value].flat());
  const isEmpty = (value) => value === "" || (typeof value === "object" && !Object.keys(value).length);
  const idOf = (path) => path.join("/");
  const titleOf = (key) => key.replaceAll("_", " ").replace(/\b(?:sql|tls|json|xml|xsd|url|id|ca|sas)\b|^./g, (part) => part.toUpperCase()).replace(/^Xpath$/, "XPath");
  const withArticle = (noun) => `${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`;
  const help = (text) => text && element("small", {}, text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part)));
  const unfolded = new Set();
  const renamedKey = (mapping, from, to) => Object.fromEntries(Object.entries(mapping).map(([key, each]) => [key === from ? to : key, each]));
  const offered = (field) => field.names?.flatMap((each) => names[each]) ?? field.choices;

  // A template's value is only ever a hint in an empty field, so that it is never saved as the item's own.
  const firstLike = root.value?.like;
  function inherited(path) {
    const found = inForce.filter((each) => each.template && path.every((key, index) => key === each.keys[index]));
    const values = found.map((each) => [each.keys.slice(path.length).join("."), each.yaml].filter(Boolean).join(": "));
    return found.length > 0 && `${values.join(", ")} (from ${[...new Set(found.map((each) => each.template))].join(", ")})`;
  }
  const hint = (slot) => (slot.get() === null ? "removed (null)" : root.value?.like === firstLike && inherited(slot.path)) || "";
  const isPartial = () => kind === "templates" || Boolean(root.value?.like);

  // A slot is a place in the value. Emptying one removes its key, and then an empty parent's.
  const slotIn = (parent, key, keepsEmpty = false) => ({
    path: [...parent.path, key],
    get: () => (isMapping(parent.get()) && Object.hasOwn(parent.get(), key) ? parent.get()[key] : undefined),
    set(value) {
      const mapping = { ...parent.get(), [key]: value };
      if (value === undefined || (isEmpty(value) && !keepsEmpty)) delete mapping[key];
      parent.set(mapping);
    },
  });
  const slotAt = (parent, index) => ({
    path: Array.isArray(parent.get()) ? [...parent.path, index] : parent.path,
    get: () => asList(parent.get())[index],
    set: (value) => parent.set(Array.isArray(parent.get()) ? parent.get().with(index, value) : value),
  });
  const top = { path: [], get: () => root.value, set: (value) => ((root.value = value), changed(), showDueTimes()) };

  const button = (label, act, title = label) =>
    element("button", { type: "button", className: "quiet", ariaLabel: title, onclick: () => (act(), draw()) }, label);

  function input(field, slot, more = {}) {
    const placeholder = hint(slot) || field.default || (field.example ? `such as ${field.example}` : "");
    const oninput = ({ target }) => slot.set(target.value);
    const tag = field.widget === "long" || field.key === "sql" || slot.get()?.includes("\n") ? "textarea" : "input";
    const made = element(tag, { id: idOf(slot.path), placeholder, spellcheck: false, oninput, ...more });
    if (tag === "textarea") made.rows = 4;
    made.value = more.value ?? slot.get() ?? "";
    const offers = offered(field);
    if (!offers?.length) return made;
    made.setAttribute("list", `offers:${made.id}`);
    return [made, element("datalist", { id: `offers:${made.id}` }, offers.map((value) => element("option", { value })))];
  }

  function select(id, choices, value, blank, choose) {
    const options = [...new Set([...choices, ...(value ? [value] : [])])];
    const made = element("select", { id, onchange: () => (choose(made.value), draw()) }, element("option", { value: "" }, blank));
    made.append(...options.map((each) => element("option", { value: each }, each)));
    made.value = value ?? "";
    return made;
  }

  function ticks(choices, slot, of = "") {
    const tick = (choice) => {
      const onchange = ({ target }) => {
        const chosen = [...asList(slot.get()).filter((each) => each !== choice), ...(target.checked ? [choice] : [])];
        slot.set(chosen.length === 1 && of ? chosen[0] : chosen);
      };
      const box = element("input", { type: "checkbox", checked: asList(slot.get()).includes(choice), ariaLabel: `${of} ${choice}`.trim(), onchange });
      return element("label", { className: "inline" }, box, choice);
    };
    return element("div", { className: "row wraps" }, of && element("strong", {}, of), [...new Set([...choices, ...asList(slot.get())])].map(tick));
  }

  const isTicked = (field) => field.widget === "list" && (field.names ? field.key !== "except" : field.choices.length > 0); // `except` takes dates too
  let secretFields = 0;
  const widgets = {
    text: (field, slot) => input(field, slot, { oninput: ({ target }) => slot.set(target.localName === "input" && field.key ? asTyped.text(target.value) : target.value) }),
    long: input,
    choice: (field, slot) => select(idOf(slot.path), offered(field), slot.get(), hint(slot) || (field.default ? `${field.default} (default)` : ""), slot.set),

    secret(field, slot) {
      const value = slot.get() ?? "";
      const state = /^•••\d+•••$/.test(value) ? "Set, and hidden" : /^\{ECP:[\w.-]+\}$/.test(value) ? "Set, and encrypted" : "";
      if (state) {
        const shown = element("input", { id: idOf(slot.path), disabled: true, value: state });
        return element("div", { className: "row" }, shown, button("Replace", () => slot.set("")));
      }
      const isReference = (text) => /^(\$\{|\{E?CP:)[^}]*\}$/.test(text);
      const standIn = secrets.has(value) ? value : `•••typed ${++secretFields}•••`;
      const oninput = ({ target }) => (secrets.set(standIn, target.value), slot.set(target.value && !isReference(target.value) ? standIn : target.value));
      const more = { value: secrets.get(value) ?? value, oninput, placeholder: "Encrypted when you save; or ${NAME}" };
      if (field.key === "key") return input({ widget: "long" }, slot, more);
      return input(field, slot, { ...more, type: isReference(value) ? "text" : "password", autocomplete: "new-password" });
    },

    list(field, slot) {
      if (isTicked(field)) return ticks(offered(field), slot);
      const texts = asList(slot.get()).length ? asList(slot.get()) : [""];
      const staysList = Array.isArray(slot.get()) || !field.may_be_one;
      const store = () => {
        const items = texts.flatMap((each) => asTyped.items(each, field.key));
        slot.set(items.length > 1 || (staysList && items[0]) ? items : (items[0] ?? ""));
      };
      const row = (text, index) => {
        const own = { path: index ? [...slot.path, index] : slot.path, get: () => text, set: (value) => ((texts[index] = value), store()) };
        const remove = texts.length > 1 && button("−", () => (texts.splice(index, 1), store()), "Remove");
        const add = index === texts.length - 1 && button("+", () => (texts.push(""), store()), `Add to ${field.key}`);
        return element("div", { className: "row" }, input(field, own), remove, add);
      };
      return element("div", { className: "rows" }, texts.map(row));
    },

    map(field, slot) {
      const row = (key) => {
        const own = slotIn(slot, key, true);
        const onchange = ({ target }) => {
          const pairs = asTyped.within("{", "}", target.value)?.map((each) => each.split(/:\s+(.*)/, 2));
          const { [key]: _, ...others } = slot.get();
          if (pairs?.every((each) => each[1])) slot.set({ ...others, ...Object.fromEntries(pairs) });
          else if (target.value && !Object.hasOwn(slot.get(), target.value)) slot.set(renamedKey(slot.get(), key, target.value));
          drawSoon();
        };
        const name = element("input", { id: `name:${idOf(own.path)}`, value: key, ariaLabel: "Name", onchange });
        const value = fits(field.of.widget, own.get()) ? widgets[field.of.widget](field.of, own) : element("input", { disabled: true, value: JSON.stringify(own.get()), title: "Edit this as YAML." });
        return element("div", { className: "row" }, name, value, button("−", () => slotIn(slot, key).set(""), "Remove"));
      };
      const add = button("Add a value", () => slotIn(slot, freeName("name", slot.get()), true).set(""));
      return element("div", { className: "rows" }, Object.keys(slot.get() ?? {}).map(row), add);
    },

    afterwards(field, slot) {
      const action = isMapping(slot.get()) ? Object.keys(slot.get())[0] : slot.get();
      const choose = (choice) => slot.set(choice.endsWith("_to") ? { [choice]: "" } : choice);
      const example = action === "move_to" ? "sent/%Date%" : "*.done";
      const target = isMapping(slot.get()) && input({ example }, slotIn(slot, action, true), { ariaLabel: action });
      return element("div", { className: "row" }, select(idOf(slot.path), ["keep", "delete", "move_to", "rename_to"], action, hint(slot), choose), target);
    },

    after(field, slot) {
      const earlier = Object.keys(slot.get() ?? {});
      const others = Object.keys(root.value.tasks).filter((name) => name !== slot.path.at(-2) && !earlier.includes(name));
      const add = select(idOf(slot.path), others, "", "Wait for a task…", (name) => slotIn(slot, name).set("succeeded"));
      Object.assign(add, { className: "short", disabled: !others.length });
      return element("div", { className: "rows" }, earlier.map((name) => ticks(field.choices, slotIn(slot, name), name)), add);
    },

    object(field, slot) {
      const value = slot.get() ?? {};
      const types = forms.types[field.types] ?? {};
      const point = field.fields.find((each) => each.key === "connection" && field.types === "endpoint");
      const typeField = { key: "type", widget: "type", types, common: true, required: !point, about: types[value.type]?.about ?? (point ? "Or a system that only this transfer uses." : "") };
      const applies = ({ key }) => key !== "path" || key in value || !types[value.type]?.sides.source;
      const { own, general } = point ? fieldsOfSide(field, slot) : { own: types[value.type]?.fields ?? [], general: field.fields.filter(applies) };
      const isReplaced = (each) => each.unless in value && !(each.key in value);
      const first = [point, field.types && !(point && value.connection && !value.type) && typeField].filter(Boolean);
      const fields = [...first, ...own.filter((each) => !general.some(({ key }) => key === each.key)), ...general.filter((each) => each.key !== point?.key && !isReplaced(each))];
      for (const key of Object.keys(value)) {
        if (!fields.some((each) => each.key === key)) fields.push({ key, widget: key in secretKeys ? "secret" : "text" });
      }
      const isShown = (each) => each.common || (Object.hasOwn(value, each.key) && !unfolded.has(idOf(slot.path)));
      const drawn = (chosen) => chosen.map((each) => drawField(each, slotIn(slot, each.key, each.widget === "when")));
      const rest = fields.filter((each) => !isShown(each));
      const more = element("details", { className: "whole", open: unfolded.has(idOf(slot.path)) }, element("summary", {}, `More settings (${rest.length})`));
      more.append(element("div", { className: "grid" }, drawn(rest)));
      more.ontoggle = () => unfolded[more.open ? "add" : "delete"](idOf(slot.path));
      return element("div", { className: "grid" }, drawn(fields.filter(isShown)), rest.length && more);
    },

    type(field, slot) {
      return select(idOf(slot.path), Object.keys(field.types), slot.get(), hint(slot), (type) => {
        // The former type's own keys would be mistakes now.
        const mapping = slot.path.slice(0, -1).reduce((each, key) => each?.[key], root.value) ?? {};
        const stays = (key) => field.types[type]?.fields.some((each) => each.key === key);
        for (const { key } of field.types[slot.get()]?.fields ?? []) if (!stays(key)) delete mapping[key];
        slot.set(type);
      });
    },

    objects(field, slot) {
      const entry = (_, index) => {
        const swapped = (list) => list.toSpliced(index - 1, 2, list[index], list[index - 1]);
        const up = index > 0 && field.types && button("Move up", () => slot.set(swapped(slot.get())));
        const remove = button("Remove", () => slot.set(asList(slot.get()).toSpliced(index, 1)));
        const header = element("header", {}, element("h3", {}, `${titleOf(field.noun)} ${index + 1}`), element("div", { className: "row" }, up, remove));
        return drawEntry(header, field, slotAt(slot, index));
      };
      return [...asList(slot.get()).map(entry), button(`Add ${withArticle(field.noun)}`, () => slot.set([...asList(slot.get()), {}]))];
    },

    schedule: (field, slot) => [...widgets.objects(field, slot), element("p", { id: "due", hidden: true })],

    // An empty condition stays, and is refused: without one, the route would take every file.
    when(field, slot) {
      const kinds = { "": undefined, "files that fit a condition": {}, "files that fit no other route": "otherwise" };
      const [, ...texts] = Object.keys(kinds);
      const chosen = isMapping(slot.get()) ? texts[0] : slot.get() === "otherwise" ? texts[1] : slot.get();
      const choice = select(idOf(slot.path), texts, chosen, "every file", (text) => slot.set(text in kinds ? kinds[text] : text));
      choice.className = "short";
      return [choice, isMapping(slot.get()) && element("div", { className: "entry" }, help("All that you fill in must hold."), widgets.object(field, slot))];
    },

    // The first route takes over the transfer's destination.
    routes: (field, slot) =>
      widgets.named(field, slot, () => {
        const { destination, ...rest } = root.value ?? {};
        top.set(rest);
        return destination ? { destination } : {};
      }),

    named(field, slot, fresh = () => ({})) {
      const withTasks = (change) => slot.set(Object.fromEntries(Object.entries(slot.get()).flatMap(change)));
      const rename = (from, to) =>
        withTasks(([name, task]) => {
          if (isMapping(task?.after) && Object.hasOwn(task.after, from)) {
            task.after = renamedKey(task.after, from, to);
            delete task.after[""];
            if (isEmpty(task.after)) delete task.after;
          }
          return name !== from ? [[name, task]] : to ? [[to, task]] : [];
        });
      const waitingFor = (name) => Object.keys(slot.get()).filter((each) => Object.hasOwn(slot.get()[each]?.after ?? {}, name));
      const remove = (name) => {
        const [waiting, all] = [waitingFor(name), new Set([name])];
        for (const each of all) waitingFor(each).forEach((later) => all.add(later));
        const removing = (some) => () => (some.forEach((each) => rename(each, "")), byId("review").close(), draw());
        const risks = waiting.map((each) =>
          notice("warn", `${each} runs only if ${name} ends as ${asList(slot.get()[each].after[name]).join(" or ")}. Without it, ${each} no longer has that condition.`),
        );
        const both = waiting.length ? { [`Remove ${[...all].join(", ")}`]: removing([...all]) } : {};
        const choices = { ...both, [waiting.length ? `Remove only ${name}` : "Remove"]: removing([name]) };
        showDialog(`Remove the task ${name}?`, waiting.length ? risks : [element("p", {}, "No task waits for it. Its settings are dropped from the form.")], choices);
      };
      const entry = (name) => {
        const own = slotIn(slot, name, true);
        const onchange = ({ target }) => {
          if (target.value.trim() && !Object.hasOwn(slot.get(), target.value.trim())) rename(name, target.value.trim());
          drawSoon();
        };
        const id = `name:${idOf(own.path)}`;
        const named = element("div", { className: "field" }, element("label", { htmlFor: id }, `${titleOf(field.noun)} name`), element("input", { id, value: name, onchange }));
        return drawEntry(element("header", {}, named, button("Remove", () => (field.noun === "task" ? remove(name) : rename(name, "")))), field.of, own);
      };
      return [...Object.keys(slot.get() ?? {}).map(entry), button(`Add ${withArticle(field.noun)}`, () => slotIn(slot, freeName(field.noun, slot.get()), true).set(fresh()))];
    },
  };

  // A source or destination has the settings of its type, which may come from its connection or its template.
  function fieldsOfSide(field, slot) {
    const value = slot.get() ?? {};
    const fromTemplate = (key) => root.value?.like === firstLike && inForce.find((each) => each.template && idOf(each.keys) === idOf([...slot.path, key]))?.yaml;
    const valueOf = (key) => (key in value ? value[key] : fromTemplate(key));
    const connection = valueOf("connection");
    const type = forms.types.endpoint[valueOf("type") || forms.connections[connection]];
    const applying = type?.sides[field.key];
    const explained = (each) => ({ ...each, about: (applying && type.fields.find(({ key }) => key === each.key)?.about) || each.about });
    const override = (each) => ({ ...each, required: false, default: "as in the connection", common: ["folder", "from", "to", "subject", "body"].includes(each.key) });
    return {
      own: (type?.fields ?? []).map((each) => (connection ? override(each) : each)),
      general: field.fields.filter(({ key }) => !applying || applying.includes(key) || key in value).map(explained),
    };
  }

  const secretKeys = Object.fromEntries(
    Object.values(forms.types.endpoint).flatMap((type) => type.fields.filter((each) => each.widget === "secret").map((each) => [each.key, true])),
  );

  function freeName(stem, mapping) {
    for (let number = 1; ; number++) if (!Object.hasOwn(mapping ?? {}, stem + number)) return stem + number;
  }

  function fits(widget, value) {
    if (value == null) return true;
    if (["object", "named", "routes", "map", "after"].includes(widget)) return isMapping(value);
    if (widget === "when") return isText(value) || isMapping(value);
    if (["objects", "schedule"].includes(widget)) return asList(value).every(isMapping);
    if (widget === "afterwards") return isText(value) || (isMapping(value) && Object.values(value).every(isText));
    return widget === "list" ? asList(value).every(isText) : isText(value);
  }

  const onlyAsYaml = () => element("span", { className: "faint" }, "This has a form that only the YAML view can change.");

  function drawEntry(header, field, slot) {
    const made = element("div", { className: "entry" }, header, fits("object", slot.get()) ? widgets.object(field, slot) : onlyAsYaml());
    made.dataset.path = idOf(slot.path);
    return made;
  }

  function drawField(field, slot) {
    const control = fits(field.widget, slot.get()) ? widgets[field.widget](field, slot) : onlyAsYaml();
    const title = titleOf(field.key || " ");
    let made;
    if (["object", "objects", "schedule", "named", "routes"].includes(field.widget)) {
      const isTop = slot.path.length === 1 && ["routines", "transfers", "templates"].includes(kind);
      const className = `part whole ${isTop ? "card" : field.widget === "object" ? "entry" : ""}`;
      made = element("section", { className }, element(isTop ? "h2" : "h3", {}, title), help(field.about), help((slot.get() === null || (slot.get() === undefined && field.widget !== "object")) && hint(slot)), control);
    } else {
      const label = element("label", { htmlFor: idOf(slot.path) }, title, field.required && !isPartial() && element("span", { className: "needed" }, " required"));
      const isWide = ["long", "after", "map", "when"].includes(field.widget) || (field.names && isTicked(field)) || ["sql", "filter"].includes(field.key);
      const another = field.names && element("small", {}, inNewTab(`New ${field.names[0].slice(0, -1)}`, `/configuration/${field.names[0]}/new?blank=true`));
      made = element("div", { className: isWide ? "field whole" : "field" }, label, control, help(field.about), another);
    }
    made.dataset.path = idOf(slot.path);
    return made;
  }

  let asked = 0;
  async function showDueTimes() {
    const turn = ++asked;
    await new Promise((resolve) => setTimeout(resolve, 250));
    const { schedule, timezone } = root.value ?? {};
    if (turn !== asked || !document.getElementById("due")) return;
    const isBlank = asList(schedule).every(isEmpty);
    const answer = isBlank ? null : await ferrybus.call("POST", "/api/configuration/due-times", { schedule, timezone }).catch((error) => ({ mistakes: [error.message] }));
    if (turn !== asked) return;
    const due = Object.assign(document.getElementById("due"), { hidden: isBlank, className: `due notice ${answer?.mistakes.length ? "warn" : "good"}` });
    if (!answer || answer.mistakes.length) return due.replaceChildren(answer?.mistakes.join(" ") ?? "");
    const shown = (time) => `${new Date(time.slice(0, 10)).toLocaleDateString("en", { weekday: "short", timeZone: "UTC" })} ${time.slice(0, 19).replace("T", " ").replace(/:00$/, "")}`;
    const times = answer.times.map((time) => element("time", { title: time }, shown(time)));
    due.replaceChildren(element("strong", {}, answer.meaning.replace(/^./, (first) => first.toUpperCase())), element("div", {}, times.length > 0 && `Next, in ${zone}: `, times));
  }

  // A name is committed when its input loses the focus. The click or key that did so must land first.
  let isPressed = false;
  document.addEventListener("pointerdown", () => (isPressed = true));
  for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, () => (isPressed = false));
  const drawSoon = () => setTimeout(() => (isPressed ? drawSoon() : draw()), isPressed ? 50 : 0);

  function draw() {
    const focus = document.activeElement?.id;
    const due = document.getElementById("due");
    const form = forms.kinds[kind];
    const isShortGroup = kind === "groups" && !isMapping(root.value);
    const members = { path: ["members"], get: top.get, set: top.set };
    const grid = isShortGroup ? drawField(form.fields[0], members) : fits("object", root.value) ? widgets.object(form, top) : onlyAsYaml();
    const parts = [...grid.querySelectorAll(":scope > .card")];
    parts.forEach((each) => each.remove());
    place.replaceChildren(...parts, element("section", { className: "card" }, grid));
    if (due) document.getElementById("due")?.replaceWith(due);
    if (focus) document.getElementById(focus)?.focus();
  }

  const drawAll = () => (draw(), showDueTimes());
  drawAll();
  return { draw: drawAll };
}
