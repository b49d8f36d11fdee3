// Times are typed in the reader's zone, and sent with it.
"use strict";

for (const field of document.querySelectorAll("input[data-for]")) {
  const sent = field.form.elements[field.dataset.for];
  if (sent.value) {
    const time = new Date(sent.value);
    field.value = new Date(time - time.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
  }
  field.addEventListener("input", () => (sent.value = field.value && new Date(field.value).toISOString()));
}
