// The list of events: going on with a search that was cut short, and the live tail. The server draws the rows.
"use strict";

(() => {
  const list = document.getElementById("found");
  if (!list) return;
  const rows = list.querySelector("tbody");
  const follow = document.getElementById("follow");
  const MOST_ROWS = 1000;
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  let newest = list.dataset.head;

  // Each request is checked anew, so a session that has ended gets no more events.
  async function fetchPart(bound) {
    const page = await ferrybus.fetchPage(`${list.dataset.address}&${bound}`);
    document.getElementById("as-of").replaceWith(page.getElementById("as-of"));
    return page.getElementById("found");
  }

  function say(text) {
    list.querySelector("footer span")?.replaceChildren(text);
  }

  async function searchOn() {
    let part = list;
    while (!("complete" in part.dataset) && rows.children.length < Number(list.dataset.most)) {
      part = await fetchPart(`before=${part.dataset.reached}`);
      rows.append(...part.querySelectorAll("tbody tr"));
      list.querySelector("footer").replaceWith(part.querySelector("footer"));
    }
    if (follow && "complete" in part.dataset) {
      say(rows.children.length ? "The whole log has been searched." : "No event in the log matches.");
    }
  }

  function dropOldest() {
    while (rows.children.length > MOST_ROWS) rows.lastElementChild.remove();
    const href = `${list.dataset.address}&before=${rows.lastElementChild.dataset.position}`;
    const link = Object.assign(document.createElement("a"), { href, className: "button", textContent: "Older events" });
    list.querySelector("footer").replaceChildren(link);
  }

  async function takeNews() {
    const part = await fetchPart(`after=${newest}`);
    for (const row of part.querySelectorAll("tbody tr")) {
      row.classList.add("arrived");
      rows.prepend(row);
      say("The whole log has been searched.");
    }
    if (rows.children.length > MOST_ROWS) dropOldest();
    newest = part.dataset.reached;
    return "complete" in part.dataset;
  }

  (async () => {
    if ("backwards" in list.dataset) {
      await searchOn().catch(({ message }) => ferrybus.toast(`${message} The search has stopped short.`, "bad"));
    }
    while (follow) {
      try {
        if (follow.checked && !(await takeNews())) continue;
        ferrybus.sayIfStale("");
      } catch ({ message }) {
        ferrybus.sayIfStale(message);
      }
      await pause(follow.checked ? 1000 : 200);
    }
  })();
})();
