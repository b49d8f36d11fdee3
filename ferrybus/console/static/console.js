// What all pages share: calls to the API, an ended session, forms and dialogs.
"use strict";

const ferrybus = {
  async call(method, url, body) {
    const token = document.querySelector("meta[name=csrf]");
    const sent = token?.content ?? "";
    const response = await fetch(url, {
      method,
      headers: { "Content-Type": "application/json", "X-CSRF-Token": sent },
      body: body === undefined ? undefined : JSON.stringify(body),
    }).catch(() => Promise.reject(new Error("The service does not answer.")));
    if ([401, 403].includes(response.status) && document.getElementById("logged-out")) {
      // After a login in another tab, only this page's token is out of date.
      token.content = (await ferrybus.fetchPage("/account")).querySelector("meta[name=csrf]").content;
      if (token.content !== sent) return ferrybus.call(method, url, body);
    }
    const answer = await response.json().catch(() => ({}));
    if (!response.ok) throw Object.assign(new Error(answer.error ?? `The server answered ${response.status}.`), { status: response.status });
    return answer;
  },

  async fetchPage(url) {
    const response = await fetch(url, { signal: AbortSignal.timeout(15000) }).catch(() => null);
    if (response?.redirected && new URL(response.url).pathname === "/login") {
      ferrybus.askForLogin();
      throw new Error("Your session has ended.");
    }
    if (!response?.ok) throw new Error(response ? `The service answered ${response.status}.` : "The service does not answer.");
    document.getElementById("logged-out").close();
    return new DOMParser().parseFromString(await response.text(), "text/html");
  },

  // A page with typed work stays, so that no draft, which may hold a password, needs to be stored.
  askForLogin() {
    const dialog = document.getElementById("logged-out");
    if (!document.querySelector("[data-unsaved], dialog[open] :is(input, textarea)")) {
      location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
    } else if (!dialog.open) dialog.showModal();
  },

  // `why` is empty once the page is current again.
  sayIfStale(why) {
    const notice = document.getElementById("stale");
    notice.hidden = !why;
    notice.textContent = why && `${why} This page is as of ${document.querySelector("#as-of time").textContent}.`;
  },

  toast(text, tone = "") {
    const toast = document.getElementById("toast");
    Object.assign(toast, { textContent: text, className: tone, hidden: false });
    clearTimeout(toast.timer);
    toast.timer = setTimeout(() => (toast.hidden = true), tone ? 10000 : 4000);
  },
};

document.addEventListener("click", ({ target }) => {
  target.closest("[data-opens]")?.form.querySelector("dialog").showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});

addEventListener("focus", () => document.getElementById("logged-out")?.open && ferrybus.fetchPage("/account").catch(() => {}));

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
