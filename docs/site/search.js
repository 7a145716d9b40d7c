// The theme's search takes a leading hyphen to mean "without this word", so a flag would find nothing. It therefore
// gets each flag as a required word with escaped hyphens, while the box keeps what the reader has typed.
const FLAG = /(?<=^|\s)(?:--[\w-]*|-\w\b)/g;
const HYPHEN = String.raw`\\\-`; // The query is parsed twice, and each time loses one level of escapes.
const searchBox = document.querySelector("[data-md-component=search-query]");
const typed = Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value");

Object.defineProperty(searchBox, "value", {
  get: () => typed.get.call(searchBox).replace(FLAG, (flag) => `+${flag.replaceAll("-", HYPHEN)}*`),
  set: (text) => typed.set.call(searchBox, text),
});
