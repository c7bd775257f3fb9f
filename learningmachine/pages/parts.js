const get = (id) => document.getElementById(id);

// Returns a new element. Its content goes in as text or as elements, and never as markup.
function make(tag, content = "", properties = {}) {
  const element = Object.assign(document.createElement(tag), typeof properties === "string" ? {className: properties} : properties);
  element.append(...[content].flat(Infinity).filter((part) => part || part === 0));
  return element;
}
