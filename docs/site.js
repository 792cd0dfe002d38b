// The search takes a leading hyphen to mean "without this word", so an option such as --max-drift would find nothing.
document.querySelector(".md-search__input").addEventListener("input", ({ target }) => {
  target.value = target.value.replace(/(^|\s)-+/g, "$1");
});
