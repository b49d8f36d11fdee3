// Keeps each element that has data-live and an id up to date, and says so whenever one is not.
"use strict";

(function live() {
  const PAUSE = 3000;
  const ownWords = (element) => element.textContent.replace(/[\d\s,]+/g, "");

  // The element in `copy` that does the same as `element` does in `old`. Rows come and go, so not by its place alone.
  function counterpart(element, old, copy) {
    const purpose = (each) =>
      [each.id, each.getAttribute("href"), each.closest("form")?.dataset.api, each.matches("a") || ownWords(each)].join();
    const alike = (part) => [...part.querySelectorAll(element.localName)].filter((each) => purpose(each) === purpose(element));
    return alike(copy)[alike(old).indexOf(element)];
  }

  function replace(old, copy) {
    for (const summary of old.querySelectorAll("details > summary")) {
      counterpart(summary, old, copy)?.parentElement.toggleAttribute("open", summary.parentElement.open);
    }
    if (old.isEqualNode(copy)) return;
    for (const field of old.querySelectorAll("input:not([type=hidden], [type=radio], [type=checkbox]), textarea")) {
      const same = field.value !== field.defaultValue && counterpart(field, old, copy);
      if (same) same.value = field.value;
    }
    const focus = old.contains(document.activeElement) && counterpart(document.activeElement, old, copy);
    const scrolled = [...old.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
    old.replaceWith(copy);
    copy.querySelectorAll(".scroll").forEach((each, index) => (each.scrollLeft = scrolled[index] ?? 0));
    if (focus) focus.focus({ preventScroll: true });
  }

  function whyHeld(part) {
    const selection = getSelection();
    if (part.querySelector("dialog[open]")) return "Updates wait for the open dialog.";
    if (!selection.isCollapsed && selection.containsNode(part, true)) return "Updates wait while text is selected.";
    return "";
  }

  async function refresh() {
    const fresh = await ferrybus.fetchPage(location.href);
    const parts = [...document.querySelectorAll("[data-live]")];
    const held = parts.map(whyHeld).find(Boolean);
    if (held) return held;
    if (document.querySelector("[data-live] :active")) return ""; // a click is half done, and must land
    for (const old of [...parts, document.getElementById("as-of")]) {
      const copy = fresh.getElementById(old.id);
      if (copy) replace(old, copy);
      else old.remove();
    }
    return "";
  }

  (async () => {
    let wake = () => {};
    document.addEventListener("visibilitychange", () => wake());
    while (document.querySelector("[data-live]")) {
      await new Promise((resolve) => setTimeout((wake = resolve), PAUSE));
      if (!document.hidden) ferrybus.sayIfStale(await refresh().catch((error) => error.message));
    }
  })();
})();
