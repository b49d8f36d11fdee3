// The setup link's code, the demo's link, passwords that are typed twice, and the one look at a new token.
"use strict";

const setupCode = document.getElementById("setup-code");
if (setupCode) {
  const take = () => (setupCode.value = location.hash.slice(1));
  addEventListener("hashchange", take);
  take();
}

const demo = document.querySelector("[data-demo-user]");
if (demo && location.hash) {
  demo.elements.name.value = demo.dataset.demoUser;
  demo.elements.password.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  demo.requestSubmit();
}

document.addEventListener("input", ({ target: { form } }) => {
  const again = form?.querySelector("[data-repeats]");
  again?.setCustomValidity(again.value === form.elements.password.value ? "" : "The two passwords differ.");
  const scope = form?.querySelector("[name='scopes[]']");
  scope?.setCustomValidity(form.querySelector("[name='scopes[]']:checked") ? "" : "Choose at least one.");
});

document.addEventListener("answered", (event) => {
  if (!event.detail.token) return;
  event.preventDefault();
  event.target.querySelector("dialog").close();
  const dialog = document.getElementById("issued");
  dialog.querySelector("pre").textContent = event.detail.token;
  dialog.querySelector("[data-copies]").addEventListener("click", async ({ target }) => {
    await navigator.clipboard.writeText(event.detail.token);
    target.textContent = "Copied";
  });
  dialog.addEventListener("close", () => location.reload());
  dialog.showModal();
});
