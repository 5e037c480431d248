// Downloads server-generated text as a file, once per request ID. The IDs outlive `host`, because a reopened dialog
// mounts its previous content again. Requires drawing.js.
globalThis.rlDownloadRequests ??= new Set();

function render(host, { request, name, type, text }) {
  if (rlDownloadRequests.has(request)) return;
  rlDownloadRequests.add(request);
  downloadFile(name, text, type);
}
