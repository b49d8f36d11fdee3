// What all pages share: forms that call the API, dialogs, and parts that refresh themselves.
"use strict";

const ferrybus = {
  async call(method, url, body) {
    const response = await fetch(url, {
      method,
      headers: {
        "Content-Type": "application/json",
        "X-CSRF-Token": document.querySelector("meta[name=csrf]")?.content ?? "",
      },
      body: body === undefined ? undefined : JSON.stringify(body),
    });
    const answer = await response.json().catch(() => ({}));
    if (!response.ok) throw Object.assign(new Error(answer.error ?? `The server answered ${response.status}.`), { answer });
    return answer;
  },

  toast(text, tone = "") {
    const toast = document.getElementById("toast");
    Object.assign(toast, { textContent: text, className: tone, hidden: false });
    clearTimeout(toast.timer);
    toast.timer = setTimeout(() => (toast.hidden = true), tone ? 10000 : 4000);
  },

  // Replaces each element that has data-live and an id with its fresh copy, unless someone is at work in it.
  async refresh() {
    const response = await fetch(location.href);
    if (response.redirected) return location.reload();
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const selection = getSelection();
    for (const old of document.querySelectorAll("[data-live]")) {
      const inUse =
        old.querySelector("dialog[open], details[open], :focus-visible") ||
        (!selection.isCollapsed && old.contains(selection.anchorNode));
      const copy = fresh.getElementById(old.id);
      if (!copy || inUse) continue;
      const scrolled = [...old.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
      old.replaceWith(copy);
      copy.querySelectorAll(".scroll").forEach((each, index) => (each.scrollLeft = scrolled[index] ?? 0));
    }
  },
};

document.addEventListener("click", ({ target }) => {
  target.closest("[data-opens]")?.form.querySelector("dialog").showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});

// data-api is "METHOD URL". Fields named `x[]` make a list, and empty ones are left out.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  const [method, url] = form.dataset.api.split(/ (.*)/);
  const body = {};
  for (const [name, value] of new FormData(form, event.submitter)) {
    if (name.endsWith("[]")) (body[name.slice(0, -2)] ??= []).push(value);
    else if (value !== "") body[name] = value;
  }
  const buttons = form.querySelectorAll("button");
  buttons.forEach((each) => (each.disabled = true));
  try {
    const answer = await ferrybus.call(method, url, body);
    if (!form.dispatchEvent(new CustomEvent("answered", { detail: answer, bubbles: true, cancelable: true }))) return;
    sessionStorage.setItem("toast", form.dataset.done || answer.message || "");
    if (form.dataset.then) location.assign(form.dataset.then);
    else location.reload();
  } catch (error) {
    const place = form.querySelector("[data-fault]");
    if (place) Object.assign(place, { textContent: error.message, hidden: false });
    else ferrybus.toast(error.message, "bad");
  } finally {
    buttons.forEach((each) => (each.disabled = false));
  }
});

if (sessionStorage.getItem("toast")) ferrybus.toast(sessionStorage.getItem("toast"));
sessionStorage.removeItem("toast");

(async function keepFresh() {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, 3000));
    if (!document.hidden) {
      await ferrybus.refresh().catch(() => ferrybus.toast("The service does not answer. This page may be out of date.", "bad"));
    }
  }
})();
