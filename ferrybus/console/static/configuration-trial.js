// Draws what a test of a connection, or a transfer's dry run, has found.
"use strict";

function drawTrial({ findings, identity, files, total, notes }, trust) {
  const row = (tag, ...cells) => element("tr", {}, cells.map((each) => element(tag, { className: "text" }, each)));
  const parts = findings.map(({ ok, subject, detail }) => notice(ok ? "good" : "bad", element("strong", {}, `${subject}: `), detail));
  if (identity) {
    const confirm = element("button", { type: "button", id: "trust", onclick: () => trust(identity) }, "Its owner confirms it: trust this key");
    const advice = "Ask the server's owner for its fingerprint by another way, such as by phone, and compare it with this one.";
    parts.push(element("p", {}, advice), element("pre", {}, identity.fingerprint), element("div", { className: "actions" }, confirm));
  }
  parts.push(...notes.map((each) => notice("warn", each)));
  if (files) {
    const some = files.length < total ? ` The first ${files.length} are shown.` : "";
    parts.push(element("p", {}, `A run would take ${total.toLocaleString("en")} file${total === 1 ? "" : "s"} now.${some} Steps are not run, and may change the names.`));
  }
  if (files?.length) {
    const byRoute = ({ route, destination, certain }) => `${destination} (${certain ? "" : "if it takes "}route ${route})`;
    const rows = files.map((each) => row("td", (each.member ? `${each.member}: ` : "") + each.source_name, each.error || (each.routes?.map(byRoute) ?? each.destinations).join(", ")));
    parts.push(element("div", { className: "scroll" }, element("table", {}, element("thead", {}, row("th", "File", "Would go to")), element("tbody", {}, rows))));
  }
  return element("section", { className: "card fields" }, element("h2", {}, "Tried from the console's machine, without saving"), parts);
}
