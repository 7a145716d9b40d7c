// Finding and making elements.

const byId = (id) => document.getElementById(id);

function element(name, properties = {}, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

/** Lets long dotted names and paths wrap between their parts. It adds no character, so they can still be copied. */
function allowBreaks(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts.filter((one) => /\S{20}/.test(one.data) && !one.parentElement.closest("svg"))) {
    const parts = text.data.split(/(?<=\w\.|\/|::)(?=[a-z_])|(?<=\])(?=\[)/i);
    text.replaceWith(...parts.flatMap((part) => [element("wbr"), part]).slice(1));
  }
}
