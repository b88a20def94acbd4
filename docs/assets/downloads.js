// From disk a browser ignores `download`, and a page may load only scripts. So each download has a
// script beside it, which calls this with its name and text.
function saveAs(download, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download }).click();
}

document.addEventListener("click", event => {
  const link = event.target.closest("a[download]");
  if (link?.protocol !== "file:") return;
  event.preventDefault();
  document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
});
